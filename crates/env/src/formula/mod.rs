//! The reward language: a sum of named terms over one step. docs/rewards.md specifies it.
//!
//! It has no loops and no I/O, and its size is limited, so any text is safe to parse and to run.

mod aggregate;
mod limit;
mod operators;
mod parser;
mod program;
#[cfg(test)]
mod tests;
mod tokens;

use std::ops::Range;

pub use aggregate::{Aggregate, Meter};
pub use limit::Limit;
pub use operators::FUNCTIONS;
pub use program::{NotFinite, Program};
use rlsmith_base::text::line_and_column;

use self::operators::Operator;

pub const MAX_CHARACTERS: usize = 4000;
const MAX_DEPTH: usize = 32;
const MAX_TERMS: usize = 32;
/// Words that mean something of their own, and so cannot name an entry.
pub const RESERVED: [&str; 18] = [
    "action",
    "and",
    "else",
    "false",
    "False",
    "if",
    "info",
    "not",
    "obs",
    "observation",
    "or",
    "pi",
    "reward",
    "terminated",
    "true",
    "True",
    "truncated",
    "tanh",
];

/// A mistake, with the place that it was found at.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("line {line}, column {column}: {problem}")]
pub struct FormulaError {
    pub line: usize,
    pub column: usize,
    pub problem: String,
}

impl FormulaError {
    /// `offset` counts bytes into `text`.
    pub fn at(text: &str, offset: usize, problem: impl Into<String>) -> Self {
        let (line, column) = line_and_column(text, offset);
        Self { line, column, problem: problem.into() }
    }
}

/// Operands are the numbers of earlier nodes.
#[derive(Clone, Debug, PartialEq)]
enum Node {
    Number(f64),
    Name(String, Option<usize>),
    Apply(Operator, [usize; 3]),
    Previous(usize),
    Potential(usize),
}

/// `tune(low, high)`: a number that a search may choose.
#[derive(Clone, Debug, PartialEq)]
pub struct Weight {
    pub low: f64,
    pub high: f64,
    place: Range<usize>,
}

impl Weight {
    /// Whether it spans a factor of ten on one side of zero.
    pub fn is_logarithmic(&self) -> bool {
        self.low > 0.0 && self.high >= 10.0 * self.low
    }

    /// Its value where nothing searches it.
    pub fn middle(&self) -> f64 {
        let middle =
            if self.is_logarithmic() { self.low.sqrt() * self.high.sqrt() } else { self.low.midpoint(self.high) };
        format!("{middle:.5e}").parse().unwrap_or(middle)
    }
}

/// A formula that has been parsed. Its names are looked up when it is compiled.
#[derive(Clone, Debug)]
pub struct Formula {
    text: String,
    /// Each with its offset in the text.
    nodes: Vec<(Node, usize)>,
    /// Each term's name and node.
    terms: Vec<(String, usize)>,
    pub weights: Vec<Weight>,
}

impl Formula {
    pub fn parse(text: &str) -> Result<Self, FormulaError> {
        parser::parse(text)
    }

    pub fn term_names(&self) -> impl Iterator<Item = &str> {
        self.terms.iter().map(|term| term.0.as_str())
    }

    /// Each name that it reads, and that name with its index, as in `x` and `x_2` for `x[2]`.
    pub fn names(&self) -> impl Iterator<Item = (&str, String)> {
        self.nodes.iter().filter_map(|(node, _)| match node {
            Node::Name(name, Some(index)) => Some((name.as_str(), format!("{name}_{index}"))),
            Node::Name(name, None) => Some((name.as_str(), name.clone())),
            _ => None,
        })
    }

    /// The keys that it names as `info.KEY`.
    pub fn info_keys(&self) -> impl Iterator<Item = &str> {
        self.nodes
            .iter()
            .filter_map(|(node, _)| if let Node::Name(name, None) = node { name.strip_prefix("info.") } else { None })
    }

    /// Its text with these numbers in place of each `tune(...)`.
    pub fn with_weights(&self, values: &[f64]) -> String {
        let mut text = self.text.clone();
        for (weight, value) in self.weights.iter().zip(values).rev() {
            text.replace_range(
                weight.place.clone(),
                &if *value < 0.0 { format!("({value:?})") } else { format!("{value:?}") },
            );
        }
        text
    }
}
