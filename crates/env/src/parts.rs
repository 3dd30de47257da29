//! The parts of an observation that have a structure of their own: images and lists.

use std::ops::Range;

use crate::{Key, Space, Spaces};

/// An array with a shorter side than this is no image. Without channels it could be a table, and needs more.
const SHORTEST_SIDE: usize = 5;
const SHORTEST_BARE_SIDE: usize = 8;

/// An array of `[planes][height][width][depth]`. Channels that come first are planes, and those that come last depth.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Image {
    pub planes: usize,
    pub height: usize,
    pub width: usize,
    pub depth: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Plain,
    Image(Image),
    /// A sequence, whose items each start with a flag, or an array with a row for each choice of the action.
    List {
        items: usize,
        item_len: usize,
        is_flagged: bool,
    },
}

/// A space that is no tuple or dictionary, within an observation.
#[derive(Clone, Debug)]
pub struct Part {
    /// The keys that lead to it, joined by dots.
    pub name: String,
    /// In the flat observation.
    pub slots: Range<usize>,
    pub form: Form,
    /// NumPy's name for the type of its numbers, if it is an array.
    pub dtype: String,
    /// Whether the action is known to be the place of one of its items.
    pub is_indexed: bool,
}

impl Image {
    fn of(shape: &[usize]) -> Option<Self> {
        let [planes, height, width, depth] = match *shape {
            [height, width] if height.min(width) >= SHORTEST_BARE_SIDE => [1, height, width, 1],
            [planes, height, width] if planes < width => [planes, height, width, 1],
            [height, width, depth] => [1, height, width, depth],
            [planes, height, width, depth] => [planes, height, width, depth],
            _ => return None,
        };
        (height.min(width) >= SHORTEST_SIDE).then_some(Self { planes, height, width, depth })
    }

    pub fn side(self) -> usize {
        self.height.max(self.width)
    }

    pub fn has_colours(self) -> bool {
        self.depth == 3 || (self.planes, self.depth) == (3, 1)
    }

    pub fn size(self) -> usize {
        self.planes * self.height * self.width * self.depth
    }

    pub fn index(self, plane: usize, row: usize, column: usize) -> usize {
        ((plane * self.height + row) * self.width + column) * self.depth
    }
}

impl Part {
    pub fn image(&self) -> Option<Image> {
        if let Form::Image(image) = self.form { Some(image) } else { None }
    }
}

impl Spaces {
    /// How many choices the action has, if it is a single one.
    pub fn single_choice(&self) -> Option<usize> {
        if let Space::Discrete { n, .. } = self.action { Some(n as usize) } else { None }
    }

    /// In flat order, without those that hold no numbers.
    pub fn parts(&self) -> Vec<Part> {
        let mut parts = Vec::new();
        self.add_parts(&self.observation, String::new(), &mut parts);
        parts
    }

    fn add_parts(&self, space: &Space, name: String, parts: &mut Vec<Part>) {
        let below = |key: String| if name.is_empty() { key } else { format!("{name}.{key}") };
        let (mut form, mut dtype, mut is_indexed) = (Form::Plain, String::new(), false);
        match space {
            Space::Tuple { items } => {
                return items.iter().zip(0..).for_each(|(item, at)| self.add_parts(item, below(at.to_string()), parts));
            }
            Space::Dict { entries } => {
                let text = |key: &Key| if let Key::Text(text) = key { text.clone() } else { key.to_string() };
                return entries.iter().for_each(|(key, item)| self.add_parts(item, below(text(key)), parts));
            }
            Space::Unsupported { .. } => return,
            Space::Sequence { item, capacity, indexed, .. } => {
                form = Form::List { items: *capacity, item_len: 1 + item.flat_len(), is_flagged: true };
                is_indexed = *indexed;
            }
            Space::Box { shape, dtype: own, .. } => {
                dtype.clone_from(own);
                form = match shape[..] {
                    [items, item_len] if self.single_choice() == Some(items) && items != item_len => {
                        Form::List { items, item_len, is_flagged: false }
                    }
                    _ => Image::of(shape).map_or(Form::Plain, Form::Image),
                };
            }
            _ => {}
        }
        let start = parts.last().map_or(0, |last| last.slots.end);
        parts.push(Part { name, slots: start..start + space.flat_len(), form, dtype, is_indexed });
    }

    /// The list whose items the action could be picking among.
    pub fn candidates(&self) -> Option<Part> {
        let choices = self.single_choice()?;
        let fits = |part: &Part| matches!(part.form, Form::List { items, .. } if items >= choices);
        self.parts().into_iter().filter(fits).min_by_key(|part| !part.is_indexed)
    }

    /// Where the flat observation holds a mask, as a range and a step through it: in an entry that is named as one and
    /// is as long as one, or in the flags of a list that the action indexes.
    pub fn observed_mask(&self) -> Option<(std::ops::Range<usize>, usize)> {
        let len = self.action.choice_counts().iter().sum::<u64>() as usize;
        let (own, start) = match (&self.agents, &self.observation) {
            (Some(_), Space::Dict { entries }) => (&entries.last()?.1, 1),
            (_, observation) => (observation, 0),
        };
        let entries = ["action_mask", "action_masks"].into_iter().filter_map(|name| own.entry(name));
        if let Some(entry) = entries.filter(|entry| len > 0 && entry.len() == len).min_by_key(|entry| entry.start) {
            return Some((start + entry.start..start + entry.end, 1));
        }
        let list = self.candidates().filter(|list| list.is_indexed)?;
        let Form::List { item_len, .. } = list.form else { return None };
        Some((list.slots.start..list.slots.start + len * item_len, item_len))
    }

    /// Where the flat observation holds `achieved_goal` and `desired_goal`, if it has both and they are alike.
    pub fn goals(&self) -> Option<[Range<usize>; 2]> {
        let [achieved, desired] = ["achieved_goal", "desired_goal"].map(|name| self.observation.entry(name));
        Some([achieved?, desired?]).filter(|[achieved, desired]| achieved.len() == desired.len())
    }
}

impl Space {
    /// Where a dictionary's entry lies in its flat form.
    pub(crate) fn entry(&self, name: &str) -> Option<Range<usize>> {
        let Space::Dict { entries } = self else { return None };
        let place = entries.iter().position(|(key, _)| matches!(key, Key::Text(text) if text == name))?;
        let start = entries[..place].iter().map(|(_, item)| item.flat_len()).sum();
        Some(start..start + entries[place].1.flat_len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn form(shape: &[usize], choices: u64) -> Form {
        let len = shape.iter().product();
        let observation =
            Space::Box { shape: shape.into(), low: vec![0.0; len], high: vec![1.0; len], dtype: "".into() };
        Spaces::new(observation, Space::discrete(choices)).parts()[0].form
    }

    #[test]
    fn an_array_is_read_by_its_shape() {
        let image = |planes, height, width, depth| Form::Image(Image { planes, height, width, depth });
        assert_eq!(form(&[64, 48, 3], 2), image(1, 64, 48, 3));
        assert_eq!(form(&[3, 64, 48], 2), image(3, 64, 48, 1));
        assert_eq!(form(&[10, 10, 10], 2), image(1, 10, 10, 10));
        assert_eq!(form(&[4, 9, 9, 3], 2), image(4, 9, 9, 3));
        assert_eq!(form(&[8, 8], 8), image(1, 8, 8, 1));
        assert_eq!(form(&[20, 9], 20), Form::List { items: 20, item_len: 9, is_flagged: false });
        assert_eq!([form(&[3, 3, 2], 9), form(&[20, 4], 2), form(&[400], 2)], [Form::Plain; 3]);
    }
}
