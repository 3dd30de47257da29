//! A formula as a flat list of operations, each run across a whole batch.

use rlsmith_base::did_you_mean;

use super::operators::Operator;
use super::{Formula, FormulaError, Node};
use crate::{Frame, Names, Spaces};

/// Where a number comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Input {
    Observation(usize),
    Info(usize),
    EarlierObservation(usize),
    EarlierInfo(usize),
    Action(usize),
    Reward,
    Terminated,
    Truncated,
    Discount,
}

/// A term that gave NaN or an infinity.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the reward's term `{term}` gave {value}; guard its divisions, logarithms, roots and powers")]
pub struct NotFinite {
    pub term: String,
    pub value: f64,
}

/// A register holds one value for each instance. An operation writes to a later one than those that it reads.
#[derive(Clone, Debug)]
pub struct Program {
    instances: usize,
    action_len: usize,
    registers: Vec<f64>,
    inputs: Vec<(Input, usize)>,
    operations: Vec<(Operator, [usize; 3], usize)>,
    terms: Vec<(String, usize)>,
    /// The state before the step.
    earlier: Frame,
    /// To be filled in for each step: the discount that `potential` applies, 0 on termination.
    pub discounts: Vec<f64>,
    /// To be filled in for each step: whether the episode was cut off.
    pub truncated: Vec<bool>,
    /// To be filled in for each step: whether it was its episode's first.
    pub is_first: Vec<bool>,
    /// Each instance's reward for the latest step.
    pub rewards: Vec<f64>,
}

impl Formula {
    fn look_up(&self, name: &str, index: Option<usize>, names: &Names, spaces: &Spaces) -> Result<Input, String> {
        let entry = |len: usize| match index {
            None if len == 1 => Ok(0),
            Some(index) if index < len => Ok(index),
            _ => Err(format!("`{name}` has {len} numbers; write {name}[0] up to {name}[{}]", len - 1)),
        };
        let full = index.map_or(name.to_owned(), |index| format!("{name}_{index}"));
        let info_key = full.strip_prefix("info.").unwrap_or(&full);
        match name {
            "obs" | "observation" => entry(spaces.observation.flat_len()).map(Input::Observation),
            "action" => entry(spaces.action.flat_len()).map(Input::Action),
            "reward" => entry(1).map(|_| Input::Reward),
            "terminated" => entry(1).map(|_| Input::Terminated),
            "truncated" => entry(1).map(|_| Input::Truncated),
            _ => {
                let observed = names.observation.iter().position(|own| *own == full).map(Input::Observation);
                observed.or(names.info.iter().position(|own| own == info_key).map(Input::Info)).ok_or_else(|| {
                    if self.term_names().any(|term| term == name) {
                        return format!(
                            "`{name}` is a term, and terms are added up by themselves; to use it \
                             elsewhere, call it `_{name}`"
                        );
                    }
                    let given = names.observation.iter().chain(&names.info).map(String::as_str);
                    let known: Vec<&str> =
                        given.chain(["obs[i]", "action", "reward", "terminated", "truncated"]).collect();
                    let listed = known[known.len().saturating_sub(60)..].join(", ");
                    format!("there is no name `{full}`{}; use {listed}", did_you_mean(&full, known))
                })
            }
        }
    }

    /// For each node, whether it is wanted of the state after the step, and of the state before it.
    fn wanted(&self) -> Result<Vec<[bool; 2]>, FormulaError> {
        let mut wanted = vec![[false; 2]; self.nodes.len()];
        self.terms.iter().for_each(|term| wanted[term.1][0] = true);
        for (index, (node, offset)) in self.nodes.iter().enumerate().rev() {
            let [now, earlier] = wanted[index];
            match *node {
                Node::Previous(_) | Node::Potential(_) if earlier => {
                    return Err(FormulaError::at(
                        &self.text,
                        *offset,
                        "only one step is remembered; do not nest `prev` and `potential`",
                    ));
                }
                Node::Apply(_, operands) => {
                    operands.iter().for_each(|&at| wanted[at] = [wanted[at][0] | now, wanted[at][1] | earlier])
                }
                Node::Previous(at) => wanted[at][1] |= now,
                Node::Potential(at) => wanted[at] = wanted[at].map(|already| already | now),
                Node::Number(_) | Node::Name(..) => {}
            }
        }
        Ok(wanted)
    }

    pub fn compile(&self, names: &Names, spaces: &Spaces, instances: usize) -> Result<Program, FormulaError> {
        let mut program = Program {
            instances,
            action_len: spaces.action.flat_len(),
            registers: vec![],
            inputs: vec![],
            operations: vec![],
            terms: vec![],
            earlier: Frame::new(spaces, instances).with_infos(names.info.len()),
            discounts: vec![1.0; instances],
            truncated: vec![false; instances],
            is_first: vec![false; instances],
            rewards: vec![0.0; instances],
        };
        if !names.observation.is_empty() && names.observation.len() != spaces.observation.flat_len() {
            return Err(FormulaError::at(
                &self.text,
                0,
                "the task's names do not match the observation; give one for each number",
            ));
        }
        let mut registers = vec![[0; 2]; self.nodes.len()];
        for (index, ((node, offset), wanted)) in self.nodes.iter().zip(self.wanted()?).enumerate() {
            let mistake = |problem| FormulaError::at(&self.text, *offset, problem);
            for when in (0..2).filter(|&when| wanted[when]) {
                registers[index][when] = match node {
                    Node::Number(value) => program.register(*value),
                    Node::Name(name, entry) => {
                        program.input(match (self.look_up(name, *entry, names, spaces).map_err(mistake)?, when) {
                            (input, 0) => input,
                            (Input::Observation(entry), _) => Input::EarlierObservation(entry),
                            (Input::Info(entry), _) => Input::EarlierInfo(entry),
                            _ => {
                                return Err(mistake(format!(
                                    "`{name}` is not part of the state; `prev` and `potential` take only the \
                                     observation and info"
                                )));
                            }
                        })
                    }
                    Node::Apply(operator, operands) => {
                        program.operation(*operator, operands.map(|at| registers[at][when]))
                    }
                    Node::Previous(at) => registers[*at][1],
                    Node::Potential(at) => {
                        let discount = program.input(Input::Discount);
                        program.operation(Operator::Shaping, [discount, registers[*at][0], registers[*at][1]])
                    }
                };
            }
        }
        program.terms = self.terms.iter().map(|(name, node)| (name.clone(), registers[*node][0])).collect();
        Ok(program)
    }
}

impl Program {
    fn register(&mut self, value: f64) -> usize {
        self.registers.resize(self.registers.len() + self.instances, value);
        self.registers.len() - self.instances
    }

    fn input(&mut self, input: Input) -> usize {
        self.inputs.iter().find(|known| known.0 == input).map(|known| known.1).unwrap_or_else(|| {
            let register = self.register(0.0);
            self.inputs.push((input, register));
            register
        })
    }

    fn operation(&mut self, operator: Operator, operands: [usize; 3]) -> usize {
        let register = self.register(0.0);
        self.operations.push((operator, operands, register));
        register
    }

    /// Call it before each step.
    #[inline]
    pub fn remember(&mut self, frame: &Frame) {
        self.earlier.observations.copy_from_slice(&frame.observations);
        self.earlier.infos.copy_from_slice(&frame.infos);
    }

    /// Call it after each step. It fills in `rewards`, which [`check`](Self::check) can then vouch for.
    #[inline]
    pub fn run(&mut self, frame: &Frame, actions: &[f64]) {
        let (count, earlier) = (self.instances, &self.earlier);
        // An entry that a step leaves out counts as 0. One that the reset left out takes the first step's value.
        let info =
            |lane: usize, entry: usize| Some(frame.info(lane)[entry]).filter(|value| !value.is_nan()).unwrap_or(0.0);
        for &(input, register) in &self.inputs {
            for (lane, value) in self.registers[register..][..count].iter_mut().enumerate() {
                *value = match input {
                    Input::Observation(entry) => frame.observation(lane)[entry],
                    Input::Info(entry) => info(lane, entry),
                    Input::EarlierObservation(entry) => earlier.observation(lane)[entry],
                    Input::EarlierInfo(entry) => match earlier.info(lane)[entry] {
                        value if value.is_nan() && self.is_first[lane] => info(lane, entry),
                        value if value.is_nan() => 0.0,
                        value => value,
                    },
                    Input::Action(entry) => actions[lane * self.action_len + entry],
                    Input::Reward => frame.rewards[lane],
                    Input::Terminated => frame.terminated[lane].into(),
                    Input::Truncated => self.truncated[lane].into(),
                    Input::Discount => self.discounts[lane],
                };
            }
        }
        for &(operator, operands, register) in &self.operations {
            let (before, results) = self.registers.split_at_mut(register);
            operator.apply(operands.map(|at| &before[at..at + count]), &mut results[..count]);
        }
        self.rewards.fill(0.0);
        for &(_, register) in &self.terms {
            self.rewards.iter_mut().zip(&self.registers[register..]).for_each(|(reward, term)| *reward += term);
        }
    }

    /// Each term's value in one instance's latest step.
    #[inline]
    pub fn terms(&self, instance: usize) -> impl Iterator<Item = f64> {
        self.terms.iter().map(move |term| self.registers[term.1 + instance])
    }

    /// Refuses a reward that the networks, in `f32`, could not hold.
    #[inline]
    pub fn check(&self, instance: usize) -> Result<(), NotFinite> {
        if self.rewards[instance].abs() < 1e30 {
            return Ok(());
        }
        let terms = self.terms.iter().zip(self.terms(instance));
        let (term, value) = terms.max_by(|a, b| a.1.abs().total_cmp(&b.1.abs())).expect("a formula has a term");
        Err(NotFinite { term: term.0.clone(), value: if value.is_nan() { value } else { value * f64::INFINITY } })
    }
}
