//! Recursive descent, with Python's precedence.

use rlsmith_base::did_you_mean;

use super::operators::{COMPARISONS, FUNCTION_OPERATORS, FUNCTIONS, Operator};
use super::tokens::{Token, tokens};
use super::{Formula, FormulaError, MAX_CHARACTERS, MAX_DEPTH, MAX_TERMS, Node, Weight};

type Parsed = Result<usize, FormulaError>;

struct Parser<'a> {
    tokens: Vec<(Token<'a>, usize)>,
    next: usize,
    depth: usize,
    /// Names that start with an underscore: they stand for their expression, and are not added up.
    helpers: Vec<(&'a str, usize)>,
    formula: Formula,
}

pub(super) fn parse(text: &str) -> Result<Formula, FormulaError> {
    if text.chars().nth(MAX_CHARACTERS).is_some() {
        return Err(FormulaError::at(
            text,
            0,
            format!("the formula is over {MAX_CHARACTERS} characters long; shorten it"),
        ));
    }
    let formula = Formula { text: text.into(), nodes: vec![], terms: vec![], weights: vec![] };
    let mut parser = Parser { tokens: tokens(text)?, next: 0, depth: 0, helpers: vec![], formula };
    loop {
        match parser.peek() {
            Token::Break => parser.next += 1,
            Token::End if parser.formula.terms.is_empty() => {
                return Err(parser.mistake("there is no term; write one like `speed = abs(obs[1])`"));
            }
            Token::End => return Ok(parser.formula),
            _ => parser.term()?,
        }
    }
}

fn is_name(word: &str) -> bool {
    word.starts_with(|c: char| c.is_alphabetic() || c == '_') && !["if", "else", "and", "or", "not"].contains(&word)
}

impl<'a> Parser<'a> {
    fn peek(&self) -> Token<'a> {
        self.tokens[self.next].0
    }

    fn offset(&self) -> usize {
        self.tokens[self.next].1
    }

    fn mistake_at(&self, offset: usize, problem: impl Into<String>) -> FormulaError {
        FormulaError::at(&self.formula.text, offset, problem)
    }

    fn mistake(&self, problem: impl Into<String>) -> FormulaError {
        self.mistake_at(self.offset(), problem)
    }

    fn expected(&self, wanted: &str) -> FormulaError {
        let found = match self.peek() {
            Token::Number(number) => format!("`{number}`"),
            Token::Word(word) => format!("`{word}`"),
            Token::Break | Token::End => "the end of the term".into(),
        };
        self.mistake(format!("expected {wanted}, and found {found}"))
    }

    fn takes(&mut self, word: &str) -> bool {
        let is_next = self.peek() == Token::Word(word);
        self.next += usize::from(is_next);
        is_next
    }

    fn needs(&mut self, word: &str) -> Result<(), FormulaError> {
        if self.takes(word) { Ok(()) } else { Err(self.expected(&format!("`{word}`"))) }
    }

    fn takes_any(&mut self, signs: &[(&str, Operator)]) -> Option<Operator> {
        signs.iter().find(|(sign, _)| self.takes(sign)).map(|&(_, operator)| operator)
    }

    fn push(&mut self, node: Node, offset: usize) -> usize {
        self.formula.nodes.push((node, offset));
        self.formula.nodes.len() - 1
    }

    fn apply(&mut self, operator: Operator, operands: &[usize]) -> usize {
        let operands = std::array::from_fn(|index| operands[index.min(operands.len() - 1)]);
        self.push(Node::Apply(operator, operands), self.offset())
    }

    fn term(&mut self) -> Result<(), FormulaError> {
        let (start, mut name) = (self.offset(), None);
        if let (Token::Word(word), Token::Word("=")) = (self.peek(), self.tokens[self.next + 1].0)
            && is_name(word)
        {
            if self
                .formula
                .term_names()
                .chain(self.helpers.iter().map(|helper| helper.0))
                .any(|earlier| earlier == word)
            {
                return Err(self.mistake(format!("`{word}` is given twice; give each term a name of its own")));
            }
            (name, self.next) = (Some(word), self.next + 2);
        }
        let node = self.expression()?;
        if !matches!(self.peek(), Token::Break | Token::End) {
            return Err(self.expected("an operator or the end of the term"));
        }
        match name {
            Some(name) if name.starts_with('_') => self.helpers.push((name, node)),
            _ if self.formula.terms.len() == MAX_TERMS => {
                return Err(self.mistake_at(start, format!("there are over {MAX_TERMS} terms; use fewer")));
            }
            name => self
                .formula
                .terms
                .push((name.map_or(format!("term {}", self.formula.terms.len() + 1), str::to_owned), node)),
        }
        Ok(())
    }

    fn nested(&mut self, inner: fn(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_DEPTH {
            return Err(self.mistake(format!("the formula is nested more than {MAX_DEPTH} deep; split it into terms")));
        }
        self.depth += 1;
        let node = inner(self);
        self.depth -= 1;
        node
    }

    fn expression(&mut self) -> Parsed {
        self.nested(|parser| {
            let value = parser.either()?;
            if !parser.takes("if") {
                return Ok(value);
            }
            let condition = parser.either()?;
            parser.needs("else")?;
            let otherwise = parser.expression()?;
            Ok(parser.apply(Operator::Choose, &[condition, value, otherwise]))
        })
    }

    fn chain(&mut self, signs: &[(&str, Operator)], operand: fn(&mut Self) -> Parsed) -> Parsed {
        let mut left = operand(self)?;
        while let Some(operator) = self.takes_any(signs) {
            let right = operand(self)?;
            left = self.apply(operator, &[left, right]);
        }
        Ok(left)
    }

    fn either(&mut self) -> Parsed {
        self.chain(&[("or", Operator::Or), ("||", Operator::Or)], |parser| {
            parser.chain(&[("and", Operator::And), ("&&", Operator::And)], Self::comparison)
        })
    }

    /// `a < b < c` means `a < b and b < c`.
    fn comparison(&mut self) -> Parsed {
        if self.takes("not") {
            return self.nested(Self::comparison).map(|operand| self.apply(Operator::Not, &[operand]));
        }
        let (mut left, mut all) = (self.sum()?, None);
        while let Some(operator) = self.takes_any(&COMPARISONS) {
            let right = self.sum()?;
            let own = self.apply(operator, &[left, right]);
            (left, all) = (right, Some(all.map_or(own, |earlier| self.apply(Operator::And, &[earlier, own]))));
        }
        Ok(all.unwrap_or(left))
    }

    fn sum(&mut self) -> Parsed {
        self.chain(&[("+", Operator::Add), ("-", Operator::Subtract)], |parser| {
            parser
                .chain(&[("*", Operator::Multiply), ("/", Operator::Divide), ("%", Operator::Remainder)], Self::signed)
        })
    }

    fn signed(&mut self) -> Parsed {
        if self.takes("+") {
            return self.nested(Self::signed);
        } else if self.takes("-") {
            return self.nested(Self::signed).map(|operand| self.apply(Operator::Negate, &[operand]));
        }
        let base = self.atom()?;
        match self.takes("**") || self.takes("^") {
            true => self.nested(Self::signed).map(|exponent| self.apply(Operator::Power, &[base, exponent])),
            false => Ok(base),
        }
    }

    fn atom(&mut self) -> Parsed {
        let start = self.offset();
        match self.peek() {
            Token::Number(number) => {
                self.next += 1;
                Ok(self.push(Node::Number(number), start))
            }
            Token::Word("(") => {
                self.next += 1;
                let inner = self.expression()?;
                self.needs(")").map(|()| inner)
            }
            Token::Word(name) if is_name(name) => {
                self.next += 1;
                if self.takes("(") { self.call(name, start) } else { self.name(name, start) }
            }
            _ => Err(self.expected("a number, a name or `(`")),
        }
    }

    fn name(&mut self, name: &str, start: usize) -> Parsed {
        if let Some(&(_, node)) = self.helpers.iter().find(|helper| helper.0 == name) {
            return Ok(node);
        }
        let mut index = None;
        if self.takes("[") {
            match self.peek() {
                Token::Number(number) if number.fract() == 0.0 => {
                    (index, self.next) = (Some(number as usize), self.next + 1)
                }
                _ => return Err(self.expected("a whole number from 0")),
            }
            self.needs("]")?;
        }
        let node = match name {
            "pi" => Node::Number(std::f64::consts::PI),
            "true" | "True" => Node::Number(1.0),
            "false" | "False" => Node::Number(0.0),
            _ => Node::Name(name.into(), index),
        };
        Ok(self.push(node, start))
    }

    fn call(&mut self, name: &str, start: usize) -> Parsed {
        // Habit makes people and models write these.
        let name = name.strip_prefix("np.").or(name.strip_prefix("math.")).unwrap_or(name);
        let Some(function) = FUNCTIONS.iter().position(|function| function.0 == name) else {
            let names = FUNCTIONS.map(|function| function.0);
            return Err(self.mistake_at(
                start,
                format!("there is no function `{name}`{}; use {}", did_you_mean(name, names), names.join(", ")),
            ));
        };
        if name == "tune" {
            return self.weight(start);
        }
        let mut arguments = vec![self.expression()?];
        while self.takes(",") {
            arguments.push(self.expression()?);
        }
        self.needs(")")?;
        let (count, takes_more) = (FUNCTIONS[function].1, ["min", "max", "hypot"].contains(&name));
        if arguments.len() < count || (arguments.len() > count && !takes_more) {
            return Err(self.mistake_at(start, format!("`{name}` takes {count}, not {}, arguments", arguments.len())));
        }
        Ok(match FUNCTION_OPERATORS.get(function) {
            Some(&operator) if takes_more => {
                arguments[1..].iter().fold(arguments[0], |all, &next| self.apply(operator, &[all, next]))
            }
            Some(&operator) => self.apply(operator, &arguments),
            None if name == "prev" => self.push(Node::Previous(arguments[0]), start),
            None => self.push(Node::Potential(arguments[0]), start),
        })
    }

    fn weight(&mut self, start: usize) -> Parsed {
        let mut ends = [0.0; 2];
        for (end, closer) in ends.iter_mut().zip([",", ")"]) {
            let sign = if self.takes("-") { -1.0 } else { 1.0 };
            let Token::Number(number) = self.peek() else { return Err(self.expected("a number, as in tune(0.1, 10)")) };
            (*end, self.next) = (sign * number, self.next + 1);
            self.needs(closer)?;
        }
        let weight = Weight { low: ends[0], high: ends[1], place: start..self.tokens[self.next - 1].1 + 1 };
        if weight.low >= weight.high {
            return Err(self.mistake_at(start, "`tune` takes the lower end of its range first"));
        }
        let node = self.push(Node::Number(weight.middle()), start);
        self.formula.weights.push(weight);
        Ok(node)
    }
}
