//! One figure for a whole episode, such as `sum(info.cost)` or `-max(abs(obs[2]))`.

use super::{Formula, Program};
use crate::{Frame, Names, Spaces};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Sum,
    Mean,
    Max,
    Min,
    Last,
}

#[derive(Clone, Debug)]
pub struct Aggregate {
    pub(super) sign: f64,
    pub(super) kind: Kind,
    pub formula: Formula,
}

/// An aggregate at work on a batch.
pub struct Meter {
    sign: f64,
    kind: Kind,
    program: Program,
    /// For each instance, the steps of its episode and its figure so far.
    so_far: Vec<(f64, f64)>,
}

impl Aggregate {
    pub fn parse(text: &str) -> Result<Self, String> {
        let unsigned = text.trim().trim_start_matches(['-', '+']);
        let sign = if text.trim().starts_with('-') { -1.0 } else { 1.0 };
        let usage = "write sum, mean, max, min or last of a formula, as in -sum(info.cost)";
        let (name, rest) = unsigned.split_once('(').ok_or(usage)?;
        let kind = match name.trim().to_lowercase().as_str() {
            "sum" => Kind::Sum,
            "mean" => Kind::Mean,
            "max" => Kind::Max,
            "min" => Kind::Min,
            "last" => Kind::Last,
            _ => return Err(usage.into()),
        };
        let formula = Formula::parse(rest.strip_suffix(')').ok_or(usage)?);
        Ok(Self { sign, kind, formula: formula.map_err(|mistake| format!("within {name}(...), {}", mistake.problem))? })
    }

    pub fn meter(&self, names: &Names, spaces: &Spaces, instances: usize) -> Result<Meter, String> {
        let program = self.formula.compile(names, spaces, instances).map_err(|mistake| mistake.problem)?;
        Ok(Meter { sign: self.sign, kind: self.kind, program, so_far: vec![(0.0, 0.0); instances] })
    }
}

impl Meter {
    /// `is_ready` is false if the episode's first observation only comes with the next step.
    pub fn begin(&mut self, instance: usize, is_ready: bool) {
        self.so_far[instance] = (if is_ready { 0.0 } else { -1.0 }, 0.0);
    }

    pub fn before_step(&mut self, frame: &Frame) {
        self.program.remember(frame);
    }

    pub fn after_step(&mut self, frame: &Frame, actions: &[f64]) {
        self.program.truncated.copy_from_slice(&frame.truncated);
        for (is_first, (steps, _)) in self.program.is_first.iter_mut().zip(&self.so_far) {
            *is_first = *steps == 0.0;
        }
        self.program.run(frame, actions);
        for ((steps, figure), &value) in self.so_far.iter_mut().zip(&self.program.rewards) {
            *steps += 1.0;
            *figure = match self.kind {
                // A maximum would hide a NaN.
                _ if *steps <= 1.0 || value.is_nan() => value,
                Kind::Sum => *figure + value,
                Kind::Mean => *figure + (value - *figure) / *steps,
                Kind::Max => figure.max(value),
                Kind::Min => figure.min(value),
                Kind::Last => value,
            };
        }
    }

    /// Of the instance's episode so far; 0 before its first step.
    pub fn figure(&self, instance: usize) -> f64 {
        let (steps, figure) = self.so_far[instance];
        // Adding zero keeps a negated zero from being printed with its sign.
        if steps > 0.0 { self.sign * figure + 0.0 } else { 0.0 }
    }

    /// Of its latest step, with the sign.
    pub fn value(&self, instance: usize) -> f64 {
        self.sign * self.program.rewards[instance]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Space;

    #[test]
    fn each_aggregate_matches_a_hand_computed_figure() {
        let spaces = Spaces::new(Space::discrete(9), Space::discrete(2));
        let cases = [("sum(reward)", 6.0), ("- Mean(2 * reward)", -4.0), ("max(reward)", 4.0), ("min(reward)", -1.0)];
        for (text, expected) in cases.into_iter().chain([("last(reward) ", 3.0)]) {
            let mut meter = Aggregate::parse(text).unwrap().meter(&Names::default(), &spaces, 1).unwrap();
            let mut frame = Frame::new(&spaces, 1);
            meter.begin(0, false);
            for reward in [100.0, -1.0, 4.0, 3.0] {
                frame.rewards[0] = reward;
                meter.after_step(&frame, &[0.0]);
            }
            assert_eq!(meter.figure(0), expected, "{text}");
        }
        for text in ["", "sum", "total(reward)", "sum(reward", "sum()", "sum(reward) + max(reward)"] {
            assert!(Aggregate::parse(text).is_err(), "{text}");
        }
    }
}
