//! A model description as a tree of elements.

use quick_xml::XmlVersion;
use quick_xml::events::{BytesStart, Event};

const MAX_DEPTH: usize = 64;

#[derive(Default)]
pub(super) struct Element {
    pub name: String,
    attributes: Vec<(String, String)>,
    pub children: Vec<Self>,
}

impl Element {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut reader = quick_xml::Reader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        let mut open: Vec<Self> = Vec::new();
        loop {
            match reader.read_event().map_err(|error| error.to_string())? {
                Event::Start(_) if open.len() == MAX_DEPTH => return Err(format!("it nests over {MAX_DEPTH} deep")),
                Event::Start(tag) => open.push(Self::of_tag(&tag).map_err(|error| error.to_string())?),
                Event::End(_) => match (open.pop(), open.last_mut()) {
                    (Some(done), Some(parent)) => parent.children.push(done),
                    (root, _) => return Ok(root.unwrap_or_default()),
                },
                Event::Eof => return Err("it is cut short".into()),
                _ => {}
            }
        }
    }

    fn of_tag(tag: &BytesStart) -> Result<Self, quick_xml::Error> {
        let mut attributes = Vec::new();
        for attribute in tag.attributes().with_checks(false) {
            let attribute = attribute?;
            attributes.push((
                attribute.key.as_ref().to_owned(),
                attribute.normalized_value(XmlVersion::Implicit1_0)?.into_owned(),
            ));
        }
        Ok(Self { name: tag.name().as_ref().to_owned(), attributes, children: Vec::new() })
    }

    pub fn get(&self, attribute: &str) -> Option<&str> {
        self.attributes.iter().find(|own| own.0 == attribute).map(|own| own.1.as_str())
    }

    pub fn child(&self, name: &str) -> Option<&Self> {
        self.children.iter().find(|own| own.name == name)
    }

    /// The children of its child of that name.
    pub fn under(&self, name: &str) -> &[Self] {
        self.child(name).map_or(&[], |own| &own.children)
    }
}
