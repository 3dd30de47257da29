//! A TOML file whose every value knows its place, so that any mistake can be shown with its line and column.

use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde_json::{Map, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::text::line_and_column;
use crate::{Error, did_you_mean};

pub struct Document {
    path: PathBuf,
    text: String,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    document: &'a Document,
    pub key: &'a str,
    key_offset: usize,
    value: &'a Spanned<DeValue<'a>>,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self, Error> {
        Ok(Self { text: super::read_text(path)?, path: path.into() })
    }

    fn mistake(&self, offset: usize, problem: &str) -> Error {
        let (line, column) = line_and_column(&self.text, offset);
        let start = self.text.floor_char_boundary(offset);
        let snippet = Snippet::source(&self.text).annotation(AnnotationKind::Primary.span(start..start));
        let shown = Renderer::plain().render(&[Group::with_level(Level::ERROR).element(snippet)]);
        Error::Input(format!("{}, line {line}, column {column}: {problem}\n{shown}", self.path.display()))
    }

    /// Gives `read` the file's top table.
    pub fn with<T>(&self, read: impl FnOnce(Entry) -> Result<T, Error>) -> Result<T, Error> {
        let table = DeTable::parse(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let (line, _) = line_and_column(&self.text, offset);
            let has = |marks: &[char]| self.text.lines().nth(line - 1).is_some_and(|line| line.contains(marks));
            let remedy = if has(&['“', '”', '‘', '’']) {
                "; use straight quotes"
            } else if has(&['\\']) {
                "; write a path with / or in single quotes"
            } else {
                ""
            };
            self.mistake(offset, &format!("this is not valid TOML: {}{remedy}", error.message().trim_end()))
        })?;
        let value = Spanned::new(0..0, DeValue::Table(table.into_inner()));
        read(Entry { document: self, key: "the file", key_offset: 0, value: &value })
    }
}

impl<'a> Entry<'a> {
    /// A mistake in the value.
    pub fn mistake(&self, problem: impl AsRef<str>) -> Error {
        self.document.mistake(self.value.span().start, problem.as_ref())
    }

    pub fn key_mistake(&self, problem: impl AsRef<str>) -> Error {
        self.document.mistake(self.key_offset, problem.as_ref())
    }

    fn is_not(&self, wanted: &str) -> Error {
        self.mistake(format!("`{}` must be {wanted}", self.key))
    }

    /// Relative paths start from the file's own folder.
    pub fn beside(&self, path: &str) -> PathBuf {
        let path = self.document.path.parent().unwrap_or(Path::new("")).join(path);
        std::path::absolute(&path).unwrap_or(path)
    }

    pub fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    /// In the order in which they were written.
    pub fn entries(&self) -> Result<Vec<Self>, Error> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.is_not("a table of keys and values"))?;
        let entry = |(key, value): (&'a Spanned<toml::de::DeString<'a>>, _)| Self {
            key: key.get_ref(),
            key_offset: key.span().start,
            value,
            ..*self
        };
        let mut entries: Vec<Self> = table.iter().map(entry).collect();
        entries.sort_by_key(|entry| entry.key_offset);
        Ok(entries)
    }

    /// The entry for each of `keys`. Any other key is a mistake.
    pub fn fields<const N: usize>(&self, keys: [&str; N]) -> Result<[Option<Self>; N], Error> {
        let entries = self.entries()?;
        if let Some(odd) = entries.iter().find(|entry| !keys.contains(&entry.key)) {
            let nearest = did_you_mean(odd.key, keys);
            return Err(odd.key_mistake(format!("`{}` means nothing here{nearest}; use {}", odd.key, keys.join(", "))));
        }
        Ok(keys.map(|key| entries.iter().find(|entry| entry.key == key).copied()))
    }

    pub fn items(&self) -> Result<Vec<Self>, Error> {
        let items = self.value.get_ref().as_array().ok_or_else(|| self.is_not("a list"))?;
        Ok(items.iter().map(|value| Self { value, ..*self }).collect())
    }

    pub fn text(&self) -> Result<&'a str, Error> {
        self.value.get_ref().as_str().ok_or_else(|| self.is_not("text in quotes"))
    }

    pub fn flag(&self) -> Result<bool, Error> {
        self.value.get_ref().as_bool().ok_or_else(|| self.is_not("true or false"))
    }

    /// A number or text, read as on the command line.
    pub fn parsed<T>(&self, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, Error> {
        parse(&crate::text::plain(&self.json()?)).map_err(|problem| self.mistake(problem))
    }

    /// Dates become text, and `{ path = "..." }` the whole path of that file.
    pub fn json(&self) -> Result<Value, Error> {
        let number = || self.is_not("a finite number that fits 64 bits");
        Ok(match self.value.get_ref() {
            DeValue::String(text) => text.as_ref().into(),
            DeValue::Boolean(flag) => (*flag).into(),
            DeValue::Datetime(date) => date.to_string().into(),
            DeValue::Integer(integer) => {
                i64::from_str_radix(integer.as_str(), integer.radix()).map_err(|_| number())?.into()
            }
            DeValue::Float(float) => {
                float.as_str().parse().ok().filter(|float: &f64| float.is_finite()).ok_or_else(number)?.into()
            }
            DeValue::Array(_) => self.items()?.iter().map(Self::json).collect::<Result<_, _>>()?,
            DeValue::Table(_) => match self.entries()?[..] {
                [only] if only.key == "path" => self.beside(only.text()?).to_string_lossy().into(),
                _ => self.table()?.into(),
            },
        })
    }

    pub fn table(&self) -> Result<Map<String, Value>, Error> {
        self.entries()?.iter().map(|entry| Ok((entry.key.into(), entry.json()?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mistake_at(text: &str, offset: usize) -> String {
        Document { path: "a.toml".into(), text: text.into() }.mistake(offset, "wrong").to_string()
    }

    #[test]
    fn a_caret_stands_under_the_mistake() {
        let shown = mistake_at("a = 1\n\"é\" = oops\nb = 2\n", 13);
        assert_eq!(shown, "a.toml, line 2, column 7: wrong\n  |\n2 | \"é\" = oops\n  |       ^");
    }

    #[test]
    fn any_place_in_any_text_gives_a_short_printable_message() {
        for text in ["", "\n", "\u{1b}[2J\t漢字 = é\n\n", &format!("a = {}", "漢[".repeat(100))] {
            for offset in 0..text.len() + 2 {
                let shown = mistake_at(text, offset);
                assert!(shown.chars().count() < 400 && !shown.contains('\u{1b}'), "{shown}");
            }
        }
    }
}
