//! Holds a reply to a grammar, here or on a server.

use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use serde::Serialize;
use serde_json::json;

/// Rules that every grammar may use, in llama.cpp's GBNF and in Lark. A `line` cannot pass for a fence or a marker, and
/// `string` is JSON's.
const BUILT_IN: [[&str; 3]; 2] = [
    ["line", r#"([^`<=>\n] [^\n]*)? "\n""#, r"/([^`<=>\n][^\n]*)?\n/"],
    ["string", r#""\"" ([^"\\\x00-\x1f] | "\\" ["\\nt])+ "\"""#, r#"/"([^"\\\x00-\x1f]|\\["\\nt])+"/"#],
];

/// Rules in what both notations share: quoted texts, names in lower case, brackets, `|`, `?`, `*` and `+`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Grammar(Vec<(&'static str, String)>);

impl Grammar {
    pub fn new(whole: impl Into<String>) -> Self {
        Self(vec![("root", whole.into())])
    }

    pub fn with(mut self, name: &'static str, rule: impl Into<String>) -> Self {
        self.0.push((name, rule.into()));
        self
    }

    pub fn quoted(text: &str) -> String {
        json!(text).to_string()
    }

    pub fn one_of(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        format!("({})", texts.into_iter().map(|text| Self::quoted(text.as_ref())).collect::<Vec<_>>().join(" | "))
    }

    fn written(&self, sign: &str, dialect: usize) -> String {
        let own = self.0.iter().map(|(name, rule)| (*name, rule.as_str()));
        own.chain(BUILT_IN.map(|rule| (rule[0], rule[dialect])))
            .map(|(name, rule)| format!("{name}{sign} {rule}\n"))
            .collect()
    }

    pub fn gbnf(&self) -> String {
        self.written(" ::=", 1)
    }
}

/// Knows the bytes of a tokenizer's tokens.
pub struct Guides(ParserFactory);

/// One reply's way through a grammar.
pub struct Guide(Matcher);

impl Guides {
    pub(crate) fn new(tokenizer: &serde_json::Value, end_token: u32) -> Result<Self, String> {
        let bytes = llguidance::token_bytes_from_tokenizer_json(tokenizer).map_err(|error| error.to_string())?;
        let trie = TokTrie::from(&TokRxInfo::new(bytes.len() as u32, end_token), &bytes);
        let tokens: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new(&tokens, Default::default(), &[]).map_err(|error| error.to_string())?;
        factory.quiet();
        Ok(Self(factory))
    }

    pub fn start(&self, grammar: &Grammar) -> Result<Guide, String> {
        let lark = format!("start: root\n{}", grammar.written(":", 2));
        let parser = self.0.create_parser(TopLevelGrammar::from_lark(lark)).map_err(|error| error.to_string())?;
        Ok(Guide(Matcher::new(Ok(parser))))
    }
}

impl Guide {
    /// The tokens that may follow, after `last` has been written.
    pub(crate) fn allowed_after(&mut self, last: Option<u32>) -> Vec<usize> {
        let mask = last.map_or(Ok(()), |token| self.0.consume_token(token)).and_then(|()| self.0.compute_mask_or_eos());
        mask.map_or(Vec::new(), |mask| mask.iter().map(|token| token as usize).collect())
    }
}
