//! A wiring whose names have been looked up in the model.

use rlsmith_env::formula::{Formula, Program, RESERVED};
use rlsmith_env::{Names, Spaces};

use super::bus::{Bus, Tap};
use super::model::{Model, Type};
use super::signal::Playing;
use super::wiring::{Wiring, formula_name};
use crate::description::{Argument, Description, Range, among, space_of};

const MAX_CHOICES: f64 = 1000.0;

/// Where a number of the observation or of info comes from.
#[derive(Clone, Copy, Debug)]
pub(super) enum Channel {
    Time,
    Signal(usize),
    /// With its place in the model.
    Variable(Tap, usize),
}

pub(super) struct Plan {
    pub model: Model,
    pub description: Description,
    pub step_size: f64,
    /// The place in the model of each of the description's arguments.
    pub settable: Vec<usize>,
    pub start: Vec<(usize, [f64; 2])>,
    /// The inputs and the signals that drive a variable, each with its place in the model.
    pub driven: Bus,
    pub inputs: Vec<(Tap, usize)>,
    pub signals: Vec<(Playing, Option<Tap>)>,
    pub read: Bus,
    pub observation: Vec<Channel>,
    pub info: Vec<Channel>,
    names: Names,
    reward: Formula,
    terminated: Option<Formula>,
}

/// By its own name, or by the one that it has in formulas.
fn position<'a>(name: &str, mut known: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    let wanted = formula_name(name);
    known.clone().position(|own| own == name).or_else(|| known.position(|own| formula_name(own) == wanted))
}

impl Model {
    fn find(&self, name: &str) -> Result<usize, String> {
        let names = self.variables.iter().map(|own| own.name.as_str());
        match position(name, names.clone()) {
            Some(place) if self.variables[place].kind != Type::String => Ok(place),
            Some(_) => Err(format!("`{name}` is text; set it under [args]")),
            None => Err(format!("the FMU has no variable `{name}`{}", among(name, names))),
        }
    }

    fn find_drivable(&self, name: &str) -> Result<usize, String> {
        let place = self.find(name)?;
        if self.variables[place].is_drivable {
            return Ok(place);
        }
        let drivable = self.variables.iter().filter(|own| own.is_drivable).map(|own| own.name.as_str());
        Err(format!("`{name}` cannot be set between steps; name one of the FMU's inputs{}", among(name, drivable)))
    }

    fn action_range(&self, place: usize, [low, high]: [f64; 2]) -> Result<Range, String> {
        let variable = &self.variables[place];
        let choices = high.floor() - low.ceil() + 1.0;
        if low == high || !variable.kind.is_real() && choices < 2.0 {
            Err(format!(
                "the input `{}` leaves nothing to choose; give two bounds, or set it under [args]",
                variable.name
            ))
        } else if variable.kind.is_real() || choices > MAX_CHOICES {
            Ok(Range { low, high, choices: 0 })
        } else {
            Ok(Range { low: low.ceil(), high, choices: choices as u64 })
        }
    }
}

/// The task's own entries, and then the variables that only the formulas name.
fn info_names(wiring: &Wiring, observed: &[String], formulas: &[&Formula]) -> Vec<String> {
    let mentioned = formulas.iter().flat_map(|formula| formula.names()).filter_map(|(name, full)| {
        let is_known = RESERVED.contains(&name) || observed.contains(&full);
        (!is_known).then(|| full.strip_prefix("info.").unwrap_or(&full).to_owned())
    });
    let mut names = Vec::new();
    for name in wiring.info.iter().cloned().chain(mentioned) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

impl Plan {
    pub fn new(model: Model, wiring: &Wiring) -> Result<Self, String> {
        let step_size = (wiring.step_size.or(model.step_size))
            .ok_or("the FMU suggests no step size; give the seconds between decisions as `step_size` under [fmu]")?;
        let parse = |text: &String| Formula::parse(text).map_err(|error| error.to_string());
        let (reward, terminated) = (parse(&wiring.reward)?, wiring.terminated.as_ref().map(parse).transpose()?);
        let observed = match wiring.names.len() == wiring.outputs.len() {
            true => wiring.names.clone(),
            false => wiring.outputs.iter().map(|name| formula_name(name)).collect(),
        };
        let formulas: Vec<_> = std::iter::once(&reward).chain(&terminated).collect();
        let names = Names { info: info_names(wiring, &observed, &formulas), observation: observed };

        let (mut driven, mut read) = (Bus::default(), Bus::default());
        let mut taken = Vec::new();
        let mut drive = |name: &str| {
            let place = model.find_drivable(name)?;
            if taken.contains(&place) {
                return Err(format!("`{name}` is set twice; keep it under [fmu.inputs] or under [fmu.signals]"));
            }
            taken.push(place);
            Ok((driven.add(&model.variables, place), place))
        };
        let inputs = wiring.inputs.iter().map(|own| drive(&own.0)).collect::<Result<Vec<_>, _>>()?;
        let mut signals = Vec::new();
        for (name, signal) in &wiring.signals {
            let is_used = |own: &String| formula_name(own) == formula_name(name);
            // One that the FMU does not know is the task's own, as a set point is.
            let is_own = model.find(name).is_err() && wiring.outputs.iter().chain(&names.info).any(is_used);
            signals.push((Playing::new(signal)?, if is_own { None } else { Some(drive(name)?.0) }));
        }
        let mut channel = |name: &String| match position(name, wiring.signals.iter().map(|own| own.0.as_str())) {
            Some(signal) => Ok(Channel::Signal(signal)),
            None if name == "time" => Ok(Channel::Time),
            None => model.find(name).map(|place| Channel::Variable(read.add(&model.variables, place), place)),
        };
        let observation = wiring.outputs.iter().map(&mut channel).collect::<Result<Vec<_>, _>>()?;
        let info = names.info.iter().map(channel).collect::<Result<Vec<_>, _>>()?;
        let start = wiring.start.iter().map(|(name, range)| match model.find(name)? {
            place if model.variables[place].is_settable => Ok((place, *range)),
            _ => {
                Err(format!("the FMU works `{name}` out itself; under [fmu.start], name the parameter that starts it"))
            }
        });
        let start = start.collect::<Result<Vec<_>, _>>()?;

        let actions = inputs.iter().zip(&wiring.inputs).map(|(input, own)| model.action_range(input.1, own.1));
        let unbounded = Range { low: f64::NEG_INFINITY, high: f64::INFINITY, choices: 0 };
        let spaces = Spaces::new(
            space_of(&vec![unbounded; observation.len()]),
            space_of(&actions.collect::<Result<Vec<_>, _>>()?),
        );
        let settable: Vec<_> = (0..model.variables.len()).filter(|&place| model.variables[place].is_settable).collect();
        let arguments = settable.iter().map(|&place| &model.variables[place]).map(|own| match own.kind {
            Type::String => (own.name.clone(), Argument::Text(own.start_text.clone())),
            _ => (own.name.clone(), Argument::Number(own.start.unwrap_or(0.0))),
        });
        let steps = model.stop_time.map(|stop| ((stop - model.start_time) / step_size).round() as u64);
        let description = Description {
            spaces,
            info: names.info.clone(),
            arguments: arguments.collect(),
            step_limit: steps.filter(|&steps| steps > 0),
            is_solitary: model.is_solitary,
        };
        let plan = Self {
            model,
            description,
            step_size,
            settable,
            start,
            driven,
            inputs,
            signals,
            read,
            observation,
            info,
            names,
            reward,
            terminated,
        };
        plan.programs(1)?;
        Ok(plan)
    }

    /// Of the reward, and of the condition that ends an episode.
    pub fn programs(&self, instances: usize) -> Result<(Program, Option<Program>), String> {
        let compile = |formula: &Formula, key: &str| {
            formula
                .compile(&self.names, &self.description.spaces, instances)
                .map_err(|error| format!("in `{key}`, {error}"))
        };
        Ok((
            compile(&self.reward, "reward")?,
            self.terminated.as_ref().map(|own| compile(own, "terminated")).transpose()?,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::super::model::tests::TWO;
    use super::super::signal::Signal;
    use super::*;

    fn plan(change: impl FnOnce(&mut Wiring)) -> Result<Plan, String> {
        let mut wiring = Wiring {
            inputs: vec![("valve".into(), [0.0, 1.0]), ("on".into(), [0.0, 1.0])],
            outputs: vec!["tank.level".into(), "target".into()],
            reward: "-abs(tank_level - target) - der_h * valve".into(),
            signals: vec![("target".into(), Signal::Formula("time".into()))],
            ..Wiring::default()
        };
        change(&mut wiring);
        Plan::new(Model::parse(TWO).unwrap(), &wiring)
    }

    #[test]
    fn formulas_reach_any_variable_and_a_flag_is_a_choice() {
        let description = plan(|_| {}).unwrap().description;
        assert_eq!(description.info, ["der_h", "valve"]);
        assert_eq!((description.spaces.action.choice_counts(), description.step_limit), (vec![2], Some(8)));
    }

    #[test]
    fn mistakes_name_the_variable() {
        type Change = fn(&mut Wiring);
        let cases: [(Change, &str); 6] = [
            (|own| own.outputs[0] = "tank.levl".into(), "did you mean `tank.level`"),
            (|own| own.inputs[0].0 = "tank.level".into(), "cannot be set between steps"),
            (|own| own.inputs[0].1 = [1.0, 1.0], "nothing to choose"),
            (|own| own.start.push(("der(h)".into(), [0.0, 1.0])), "works `der(h)` out itself"),
            (|own| own.signals.push(("valve".into(), Signal::Formula("1".into()))), "set twice"),
            (|own| own.signals.push(("valv".into(), Signal::Formula("1".into()))), "no variable `valv`"),
        ];
        for (change, cause) in cases {
            let problem = plan(change).err().unwrap();
            assert!(problem.contains(cause), "{problem}");
        }
    }
}
