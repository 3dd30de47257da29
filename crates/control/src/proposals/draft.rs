//! A variation as a language model reads and writes it: one line of JSON, with one value for each parameter.

use rlsmith_base::text::plain;
use rlsmith_chat::{Grammar, Message, Request, first_object};
use serde_json::{Value, json};

use crate::task::{Parameter, Task, Values, Variation};

/// Numbers are alike if they differ by less than this share of all that the task's variations span.
const NEAR: f64 = 0.05;
/// How far beyond that span a number may lie, in spans. An absurd size could stall a simulator.
const REACH: f64 = 2.0;

enum Domain {
    Number {
        low: f64,
        high: f64,
        integer: bool,
    },
    /// A model only picks among the owner's own texts, so none of its words reach the simulator.
    Choice(Vec<Value>),
}

struct Field {
    name: String,
    is_argument: bool,
    domain: Domain,
}

/// The parameters that the owner's variations set. Held-out ones are not among those, and are never shown.
pub(super) struct Form(Vec<Field>);

fn ends(values: &Values) -> Vec<Value> {
    match *values {
        Values::Choices(ref choices) => choices.clone(),
        Values::Range { low, high, integer: true } => vec![json!(low as i64), json!(high as i64)],
        Values::Range { low, high, .. } => vec![json!(low), json!(high)],
    }
}

impl Field {
    fn is(&self, parameter: &Parameter) -> bool {
        (&self.name, self.is_argument) == (&parameter.name, parameter.is_argument)
    }

    fn of<'a>(&self, variation: &'a Variation) -> Option<&'a Values> {
        Some(&variation.parameters.iter().find(|own| self.is(own))?.values)
    }

    fn read(&self, value: &Value) -> Option<Value> {
        match self.domain {
            Domain::Choice(ref choices) => choices.contains(value).then(|| value.clone()),
            Domain::Number { low, high, integer } => {
                let reach = REACH * if low < high { high - low } else { low.abs().max(1.0) };
                // A size that was never negative may not be able to be.
                let lowest = if low >= 0.0 { (low - reach).max(0.0) } else { low - reach };
                let number = value.as_f64().filter(|number| (lowest..=high + reach).contains(number))?;
                if integer { (number.fract() == 0.0).then(|| json!(number as i64)) } else { Some(json!(number)) }
            }
        }
    }

    /// Whether `values` has this one, or nearly.
    fn covers(&self, values: &Values, value: &Value) -> bool {
        let (&Domain::Number { low, high, .. }, Some(number)) = (&self.domain, value.as_f64()) else {
            return ends(values).contains(value);
        };
        let is_within = |from: f64, to: f64| (from - NEAR * (high - low)..=to + NEAR * (high - low)).contains(&number);
        match *values {
            Values::Range { low, high, .. } => is_within(low, high),
            Values::Choices(ref choices) => choices.iter().filter_map(Value::as_f64).any(|own| is_within(own, own)),
        }
    }
}

impl Form {
    /// `None` if the variations set nothing.
    pub fn of(task: &Task) -> Option<Self> {
        let own = || task.variations.iter().filter(|own| !own.held_out).flat_map(|own| &own.parameters);
        let mut fields: Vec<Field> = Vec::new();
        for Parameter { name, is_argument, .. } in own() {
            if fields.iter().any(|field| field.name == *name) {
                continue;
            }
            let same = own().filter(|other| (&other.name, other.is_argument) == (name, *is_argument));
            let values: Vec<Value> = same.flat_map(|other| ends(&other.values)).collect();
            let domain = match values.iter().map(Value::as_f64).collect::<Option<Vec<_>>>() {
                Some(numbers) => Domain::Number {
                    low: numbers.iter().copied().fold(f64::MAX, f64::min),
                    high: numbers.iter().copied().fold(f64::MIN, f64::max),
                    integer: values.iter().all(Value::is_i64),
                },
                None => Domain::Choice(values),
            };
            fields.push(Field { name: name.clone(), is_argument: *is_argument, domain });
        }
        (!fields.is_empty()).then_some(Self(fields))
    }

    fn line(&self, variation: &Variation) -> String {
        let shown = |field: &Field| {
            let values = match field.of(variation)? {
                range @ Values::Range { .. } => format!("from {} to {}", ends(range)[0], ends(range)[1]),
                Values::Choices(choices) => choices.iter().map(Value::to_string).collect::<Vec<_>>().join(" or "),
            };
            Some(format!("{}: {values}", json!(field.name)))
        };
        format!("{{{}}}", self.0.iter().filter_map(shown).collect::<Vec<_>>().join(", "))
    }

    /// `judged` are the latest drafts, each with what became of it.
    pub fn request(&self, task: &Task, judged: &[(Variation, String)], seed: u64) -> Request {
        let known = task.variations.iter().filter(|own| !own.held_out).map(|own| {
            format!("- {}{}: {}\n", own.name, if own.target { " (the target)" } else { "" }, self.line(own))
        });
        let mut text =
            format!("A simulator's goal: {}\nIts variations so far:\n{}", task.goal, known.collect::<String>());
        text.extend(judged.iter().map(|(draft, fate)| format!("You proposed {}: {fate}.\n", self.line(draft))));
        text += "Propose a new variation that a beginner could learn, as a stepping stone to the hard ones. Its values must \
            differ from all of these. Reply with only one line of JSON, with one value for each key.";
        let rule = |(index, field): (usize, &Field)| {
            let value = match &field.domain {
                Domain::Choice(choices) => Grammar::one_of(choices.iter().map(Value::to_string)),
                Domain::Number { integer: true, .. } => "whole".into(),
                Domain::Number { .. } => r#"whole ("." digit digit? digit? digit?)?"#.into(),
            };
            format!(
                "{} {value}",
                Grammar::quoted(&format!("{}{}: ", if index == 0 { "{" } else { ", " }, json!(field.name)))
            )
        };
        let grammar = Grammar::new(self.0.iter().enumerate().map(rule).collect::<Vec<_>>().join(" ") + r#" "}""#)
            .with("whole", format!(r#""-"? ("0" | {} digit*)"#, Grammar::one_of((1..10).map(|own| own.to_string()))))
            .with("digit", Grammar::one_of((0..10).map(|digit| digit.to_string())));
        let longest = task.variations.iter().filter(|own| !own.held_out).map(|own| self.line(own).len()).sum::<usize>();
        let messages = vec![Message::new("user", &text)];
        Request { grammar: Some(grammar), ..Request::to_write(messages, 64 + longest.min(2000), seed) }
    }

    /// The reply's first object, if it has a sound value for every parameter and nothing else.
    pub fn read(&self, reply: &str) -> Option<Variation> {
        let draft = first_object(reply).filter(|draft| draft.len() == self.0.len())?;
        let parameter = |field: &Field| {
            let values = Values::Choices(vec![field.read(draft.get(&field.name)?)?]);
            Some(Parameter { name: field.name.clone(), is_argument: field.is_argument, values })
        };
        let parameters: Vec<Parameter> = self.0.iter().map(parameter).collect::<Option<_>>()?;
        let label = |own: &Parameter| format!("{} {}", own.name, plain(&ends(&own.values)[0]));
        let name = parameters.iter().map(label).collect::<Vec<_>>().join(", ");
        Some(Variation { name, parameters, target: false, held_out: false, written_by: None })
    }

    /// Whether `other` already has the draft's values, or nearly, as far as it sets them.
    pub fn is_within(&self, draft: &Variation, other: &Variation) -> bool {
        let covered = |field: &Field| Some(field.covers(field.of(other)?, &ends(field.of(draft)?)[0]));
        let verdicts: Vec<bool> = self.0.iter().filter_map(covered).collect();
        draft.name == other.name || (!verdicts.is_empty() && verdicts.into_iter().all(|is_covered| is_covered))
    }
}

/// As a task file has it.
pub(super) fn to_toml(draft: &Variation) -> Result<String, toml::ser::Error> {
    let mut table = json!({"name": draft.name, "written_by": draft.written_by});
    for own in &draft.parameters {
        table[if own.is_argument { "args" } else { "options" }][&own.name] = ends(&own.values).swap_remove(0);
    }
    toml::to_string(&json!({"variation": [table]}))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn task() -> Task {
        let variation = |name: &str, low, high, floor: &str, held_out| {
            let parameters = vec![
                Parameter {
                    name: "gap".into(),
                    is_argument: false,
                    values: Values::Range { low, high, integer: false },
                },
                Parameter { name: "floor".into(), is_argument: true, values: Values::Choices(vec![floor.into()]) },
            ];
            Variation { name: name.into(), parameters, target: false, held_out, written_by: None }
        };
        let variations = vec![
            variation("a", 1.0, 2.0, "ice", false),
            variation("b", 9.0, 11.0, "tar", false),
            variation("c", 77.0, 78.0, "oil", true),
        ];
        Task { variations, ..Task::default() }
    }

    #[test]
    fn a_draft_keeps_to_the_owners_parameters_and_never_sees_what_is_held_out() {
        let task = task();
        let form = Form::of(&task).unwrap();
        let asked = form.request(&task, &[], 0);
        let shown = asked.messages[0].content.clone() + &asked.grammar.unwrap().gbnf();
        assert!(shown.contains("from 9.0 to 11.0") && !shown.contains("77") && !shown.contains("oil"));

        let read = |gap: &str, floor: &str| {
            form.read(&format!("Sure:\n```json\n{{\"floor\": \"{floor}\", \"gap\": {gap}}}```"))
        };
        assert_eq!(read("31", "ice").unwrap().name, "gap 31.0, floor ice");
        for (gap, floor) in [("31.5", "ice"), ("-1", "ice"), ("\"3\"", "ice"), ("3", "oil"), ("3, \"more\": 1", "ice")]
        {
            assert_eq!(read(gap, floor), None, "{gap} {floor}");
        }
        // A twentieth of the span from 1 to 11 is 0.5.
        let is_within = |gap, floor| form.is_within(&read(gap, floor).unwrap(), &task.variations[0]);
        assert_eq!([is_within("2.4", "ice"), is_within("2.6", "ice"), is_within("1.5", "tar")], [true, false, false]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_draft_that_is_read_is_written_as_toml(reply in r#"é?\{"gap": ?-?[0-9.e]{1,3}, "floor": "(ice|tar|\\)"\}?"#) {
            if let Some(mut draft) = Form::of(&task()).unwrap().read(&reply) {
                draft.written_by = Some("a\"\n[b]".into());
                let table: Value = toml::from_str(&to_toml(&draft).unwrap()).unwrap();
                prop_assert_eq!(&table["variation"][0]["written_by"], "a\"\n[b]");
                prop_assert_eq!(&table["variation"][0]["options"]["gap"], &ends(&draft.parameters[0].values)[0]);
            }
        }
    }
}
