//! Reads Python literals as data, without evaluating anything.

use serde_json::{Map, Value};

const MAX_DEPTH: usize = 16;

/// Numbers, strings, `True`, `False`, `None`, lists, tuples, `{...}` and `dict(...)`. With `names`, a dotted name
/// such as `nn.ReLU` is taken as text.
pub fn parse(text: &str, names: bool) -> Result<Value, String> {
    let mut parser = Parser { rest: text, names };
    let value = parser.value(0)?;
    if parser.rest.trim().is_empty() { Ok(value) } else { Err(parser.unexpected()) }
}

struct Parser<'a> {
    rest: &'a str,
    names: bool,
}

impl<'a> Parser<'a> {
    fn unexpected(&self) -> String {
        match self.rest.trim().chars().take(20).collect::<String>() {
            next if next.is_empty() => "it ends too soon".into(),
            next => format!("`{next}` is not plain data"),
        }
    }

    fn eat(&mut self, symbol: char) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, symbol: char) -> Result<(), String> {
        if self.eat(symbol) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn word(&mut self) -> &'a str {
        let rest = self.rest.trim_start();
        let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && !"_.+-".contains(c)).unwrap_or(rest.len());
        self.rest = &rest[end..];
        &rest[..end]
    }

    /// Items separated by commas, up to `close`.
    fn items<T>(
        &mut self,
        close: char,
        mut item: impl FnMut(&mut Self) -> Result<T, String>,
    ) -> Result<Vec<T>, String> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(',') {
                self.expect(close)?;
                break;
            }
        }
        Ok(items)
    }

    fn value(&mut self, depth: usize) -> Result<Value, String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        for (open, close) in [('[', ']'), ('(', ')')] {
            if self.eat(open) {
                return Ok(self.items(close, |parser| parser.value(depth + 1))?.into());
            }
        }
        if self.eat('{') {
            let entries = self.items('}', |parser| {
                let Value::String(key) = parser.value(depth + 1)? else { return Err("its keys must be text".into()) };
                parser.expect(':')?;
                Ok((key, parser.value(depth + 1)?))
            });
            return Ok(Map::from_iter(entries?).into());
        }
        for quote in ['\'', '"'] {
            if self.eat(quote) {
                let (text, rest) = self.rest.split_once(quote).ok_or("a quote is never closed")?;
                self.rest = rest;
                return Ok(text.into());
            }
        }
        let before = self.unexpected();
        let word = self.word();
        match word {
            "True" => Ok(true.into()),
            "False" => Ok(false.into()),
            "None" => Ok(Value::Null),
            "dict" if self.eat('(') => {
                let entries = self.items(')', |parser| {
                    let key = parser.word().to_owned();
                    parser.expect('=')?;
                    Ok((key, parser.value(depth + 1)?))
                });
                Ok(Map::from_iter(entries?).into())
            }
            _ if word.starts_with(|c: char| c.is_ascii_alphabetic()) => self.names.then(|| word.into()).ok_or(before),
            _ => number(word).ok_or(before),
        }
    }
}

fn number(word: &str) -> Option<Value> {
    // Python has no 007 either; it is someone's identifier.
    let is_padded = word.starts_with('0') && word[1..].starts_with(|c: char| c.is_ascii_digit());
    let digits = Some(word.replace('_', "")).filter(|_| !is_padded && !word.starts_with('_'))?;
    digits
        .parse::<i64>()
        .ok()
        .map(Value::from)
        .or_else(|| serde_json::Number::from_f64(digits.parse().ok()?).map(Value::from))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    use super::*;

    #[test]
    fn keyword_dictionaries_are_read_and_code_is_refused() {
        let text = "dict(log_std_init=-2,\n ortho_init=False, activation_fn=nn.ReLU, net_arch={'pi': [64], \"vf\": (1_024,)},)";
        let expected = json!({"log_std_init": -2, "ortho_init": false, "activation_fn": "nn.ReLU", "net_arch": {"pi": [64], "vf": [1024]}});
        assert_eq!(parse(text, true), Ok(expected));
        for code in ["__import__('os').system('x')", "dict(a=open('f'))", "[64] * 2", "dict(a=1", &"[".repeat(10_000)] {
            assert!(parse(code, true).is_err(), "{code}");
        }
    }

    fn python(value: &Value) -> String {
        match value {
            Value::Null => "None".into(),
            Value::Bool(flag) => if *flag { "True" } else { "False" }.into(),
            Value::Array(items) => format!("[{}]", items.iter().map(python).collect::<Vec<_>>().join(" , ")),
            Value::Object(map) => format!(
                "dict({})",
                map.iter().map(|(key, item)| format!("{key}={},", python(item))).collect::<String>()
            ),
            other => other.to_string(),
        }
    }

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            prop::num::f64::NORMAL.prop_map(Value::from),
            "[a-z ,=()]{0,8}".prop_map(Value::from),
        ];
        leaf.prop_recursive(4, 24, 4, |inner| {
            let entries = prop::collection::vec(("[a-z_]{1,6}", inner.clone()), 0..4);
            prop_oneof![
                prop::collection::vec(inner, 0..4).prop_map(Value::from),
                entries.prop_map(|entries| Map::from_iter(entries).into())
            ]
        })
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn printed_values_read_back_and_cut_lists_do_not(value in values(), cut in any::<prop::sample::Index>()) {
            let text = format!("[{}]", python(&value));
            prop_assert_eq!(parse(&text, false), Ok(json!([value])));
            prop_assert!(parse(&text[..cut.index(text.len())], false).is_err());
        }
    }
}
