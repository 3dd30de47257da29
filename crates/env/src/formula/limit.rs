//! A bound on the mean of an aggregate over episodes, such as `sum(info.cost) <= 25`.

use super::aggregate::{Aggregate, Kind};

#[derive(Clone, Debug)]
pub struct Limit {
    pub text: String,
    pub aggregate: Aggregate,
    /// 1 for `<=`, and -1 for `>=`.
    sign: f64,
    pub bound: f64,
}

impl Limit {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let mistake = |problem: &str| format!("the limit is `{text}`; {problem}");
        let usage = || mistake("compare an aggregate with a number by <= or >=, as in 'sum(info.cost) <= 25'");
        let (aggregate, rest) = text.split_at(text.rfind(')').ok_or_else(usage)? + 1);
        let mut comparisons = [("<=", 1.0), ("≤", 1.0), (">=", -1.0), ("≥", -1.0)].into_iter();
        let (bound, sign) =
            comparisons.find_map(|(symbol, sign)| Some((rest.trim().strip_prefix(symbol)?, sign))).ok_or_else(usage)?;
        let bound = bound.trim().parse().ok().filter(|bound: &f64| bound.is_finite()).ok_or_else(usage)?;
        let aggregate = Aggregate::parse(aggregate).map_err(|problem| mistake(&problem))?;
        Ok(Self { text: text.into(), aggregate, sign, bound })
    }

    /// How far `figure` is on the wrong side of the bound; negative on the right side.
    pub fn overshoot(&self, figure: f64) -> f64 {
        self.sign * (figure - self.bound)
    }

    /// What training is charged for a step whose formula gave `value`, and which took the figure from `before` to
    /// `after`. Where it can, the charge depends on the step alone, since a policy does not see the figure so far.
    pub fn cost(&self, value: f64, before: f64, after: f64) -> f64 {
        let is_held_down = self.sign * self.aggregate.sign > 0.0;
        match (self.aggregate.kind, is_held_down) {
            (Kind::Sum, _) => self.sign * value,
            (Kind::Mean, _) => self.overshoot(value),
            (Kind::Max, true) | (Kind::Min, false) => self.overshoot(value).max(0.0),
            _ => self.sign * (after - before),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn overshoot_and_cost_match_hand_computed_figures() {
        // A step of value 7 takes the figure from 4 to 6.
        let cases = [
            ("sum(reward) <= 5", 1.0, 7.0),
            (" SUM(obs[0] >= 1)>=5e0", -1.0, -7.0),
            ("mean(reward) ≤ 5", 1.0, 2.0),
            ("max(reward) <= 5", 1.0, 2.0),
            ("max(reward) <= 9", -3.0, 0.0),
            ("min(reward) >= 9", 3.0, 2.0),
            ("-max(reward) >= 9", 3.0, 2.0),
            ("max(reward) >= 9", 3.0, -2.0),
            ("last(reward) <= -1", 7.0, 2.0),
        ];
        for (text, overshoot, cost) in cases {
            let limit = Limit::parse(text).unwrap();
            assert_eq!((limit.overshoot(6.0), limit.cost(7.0, 4.0, 6.0)), (overshoot, cost), "{text}");
        }
        for text in ["", "info.cost <= 5", "sum(reward) < 5", "sum(reward) <= nan", "5 >= sum(reward)", "sum(x) <= 1 2"]
        {
            assert!(Limit::parse(text).unwrap_err().contains("as in"), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_is_read_or_refused(text in "(sum|max|-|\\(|\\)|<=|≥|reward|1|e| ){0,12}") {
            if let Ok(limit) = Limit::parse(&text) {
                prop_assert_eq!(limit.overshoot(limit.bound), 0.0);
            }
        }
    }
}
