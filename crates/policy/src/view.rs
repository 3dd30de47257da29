//! From an observation to the frame that a policy sees: with images shrunk or grey, parts left out, and the last action
//! and reward added.

use std::ops::Range;

use rlsmith_base::did_you_mean;
use rlsmith_env::{Form, Image, Part, Slot, Spaces};
use serde::{Deserialize, Serialize};

use crate::actions::ActionMap;

/// The default changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Viewing {
    /// The names of parts, or of dictionaries and tuples of them.
    pub leave_out: Vec<String>,
    /// Images are shrunk by the smallest whole factor that leaves no side longer than this; 0 for none.
    pub image_size: usize,
    pub greyscale: bool,
    pub last_action: bool,
    pub last_reward: bool,
}

/// Some numbers of a frame.
#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Copied(Range<usize>),
    /// For each origin, the mean of the observation's numbers at these offsets from it. Whole numbers stay whole.
    Means {
        origins: Vec<usize>,
        taps: Vec<usize>,
        rounds: bool,
    },
}

/// A frame is its pieces. With `last_action` there follow the last decision and a flag that there was one, and with
/// `last_reward` the last step's reward and a flag that it is known. Before any decision its choices are -1, and all
/// the rest 0.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub viewing: Viewing,
    pub pieces: Vec<Piece>,
    /// What follows the pieces at an episode's start.
    pub first_tail: Vec<f64>,
}

/// How a frame is laid out.
pub(crate) struct Seen {
    /// `None` if a frame is the observation itself.
    pub view: Option<View>,
    pub slots: Vec<Slot>,
    pub parts: Vec<Part>,
}

fn is_within(part: &Part, name: &str) -> bool {
    part.name.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Viewing {
    pub fn keeps(&self, part: &Part) -> bool {
        !self.leave_out.iter().any(|name| is_within(part, name))
    }

    /// The smaller image and how it is made, if it differs. Rows and columns that fill no whole pixel are cut off.
    fn shrunk(&self, part: &Part) -> Option<(Image, Piece)> {
        let old = part.image()?;
        let factor = if self.image_size == 0 { 1 } else { old.side().div_ceil(self.image_size) };
        let factor = factor.min(old.height).min(old.width);
        let mut new = Image { height: old.height / factor, width: old.width / factor, ..old };
        let mut colours = vec![0];
        if self.greyscale && old.has_colours() {
            let step = if old.depth == 3 { 1 } else { old.index(1, 0, 0) };
            colours = vec![0, step, 2 * step];
            *(if old.depth == 3 { &mut new.depth } else { &mut new.planes }) = 1;
        }
        let origin = |at: usize| {
            let (pixel, area) = (at / new.depth, new.height * new.width);
            let (row, column) = (pixel % area / new.width, pixel % new.width);
            part.slots.start + old.index(pixel / area, row * factor, column * factor) + at % new.depth
        };
        let corners = (0..factor * factor).map(|at| old.index(0, at / factor, at % factor));
        let taps = corners.flat_map(|corner| colours.iter().map(move |colour| corner + colour)).collect();
        let rounds = part.dtype == "uint8";
        (new != old).then(|| (new, Piece::Means { origins: (0..new.size()).map(origin).collect(), taps, rounds }))
    }

    pub(crate) fn apply(&self, spaces: &Spaces) -> Result<Seen, String> {
        let (all_parts, all_slots) = (spaces.parts(), spaces.observation.slots());
        if let Some(name) = self.leave_out.iter().find(|name| !all_parts.iter().any(|part| is_within(part, name))) {
            let names: Vec<&str> = all_parts.iter().map(|part| part.name.as_str()).collect();
            let nearest = did_you_mean(name, names.iter().copied());
            return Err(format!(
                "the observation has no part `{name}` to leave out{nearest}; its parts are [{}]",
                names.join(", ")
            ));
        }
        let mut view = View { viewing: self.clone(), pieces: Vec::new(), first_tail: Vec::new() };
        let (mut slots, mut parts) = (Vec::new(), Vec::new());
        for mut part in all_parts.into_iter().filter(|part| self.keeps(part)) {
            let start = slots.len();
            match self.shrunk(&part) {
                Some((image, Piece::Means { origins, taps, rounds })) => {
                    slots.extend(origins.iter().map(|&origin| all_slots[origin]));
                    view.pieces.push(Piece::Means { origins, taps, rounds });
                    part.form = Form::Image(image);
                    part.dtype = if rounds { part.dtype } else { "float32".into() };
                }
                _ => {
                    slots.extend(&all_slots[part.slots.clone()]);
                    view.pieces.push(Piece::Copied(part.slots.clone()));
                }
            }
            parts.push(Part { slots: start..slots.len(), ..part });
        }
        if slots.is_empty() {
            return Err("`leave_out` leaves nothing of the observation; keep a part".into());
        }
        let number = Slot::Number { low: f64::NEG_INFINITY, high: f64::INFINITY, integer: false };
        let mut tail = Vec::new();
        if self.last_action {
            let actions = ActionMap::new(&spaces.action, true);
            tail.extend(actions.reals.iter().map(|_| (number, 0.0)));
            tail.extend(
                actions.choices.iter().map(|own| (Slot::Choice { start: 0, count: own.entries.len() as u64 }, -1.0)),
            );
            tail.push((Slot::Flag, 0.0));
        }
        tail.extend([(number, 0.0), (Slot::Flag, 0.0)].into_iter().filter(|_| self.last_reward));
        let is_whole = tail.is_empty() && slots.len() == all_slots.len();
        slots.extend(tail.iter().map(|own| own.0));
        view.first_tail = tail.iter().map(|own| own.1).collect();
        Ok(Seen { view: Some(view).filter(|_| !is_whole), slots, parts })
    }
}

impl View {
    /// As at an episode's start.
    pub(crate) fn write(&self, observation: &[f64], mut frame: &mut [f64]) {
        for piece in &self.pieces {
            let own;
            match piece {
                Piece::Copied(slots) => {
                    (own, frame) = frame.split_at_mut(slots.len());
                    own.copy_from_slice(&observation[slots.clone()]);
                }
                Piece::Means { origins, taps, rounds } => {
                    (own, frame) = frame.split_at_mut(origins.len());
                    for (mean, origin) in own.iter_mut().zip(origins) {
                        *mean = taps.iter().map(|tap| observation[origin + tap]).sum::<f64>() / taps.len() as f64;
                        *mean = if *rounds { mean.round_ties_even() } else { *mean };
                    }
                }
            }
        }
        frame.copy_from_slice(&self.first_tail);
    }

    /// A reward that is not known is NaN.
    pub(crate) fn write_tail(&self, decision: &[f32], reward: f64, frame: &mut [f64]) {
        let decided = decision.iter().map(|&value| f64::from(value)).chain([1.0]).filter(|_| self.viewing.last_action);
        let first = frame.len() - self.first_tail.len();
        let rewarded = if reward.is_nan() { [0.0, 0.0] } else { [reward, 1.0] };
        frame[first..].iter_mut().zip(decided.chain(rewarded)).for_each(|(slot, value)| *slot = value);
    }
}

#[cfg(test)]
mod tests {
    use rlsmith_env::Space;
    use serde_json::json;

    use super::*;

    fn frame(shape: [usize; 3], viewing: &Viewing, pixel: impl Fn(usize) -> f64) -> Result<Vec<f64>, String> {
        let image =
            json!({"kind": "box", "shape": shape, "low": vec![0; 108], "high": vec![255; 108], "dtype": "uint8"});
        let entries = json!([["camera", image], ["gear", Space::discrete(9)]]);
        let observation = serde_json::from_value(json!({"kind": "dict", "entries": entries})).unwrap();
        let seen = viewing.apply(&Spaces::new(observation, Space::discrete(2)))?;
        let (view, mut frame) = (seen.view.unwrap(), vec![f64::NAN; seen.slots.len()]);
        view.write(&(0..108).map(pixel).chain([7.0]).collect::<Vec<_>>(), &mut frame);
        view.write_tail(&[1.0], 0.5, &mut frame);
        Ok(frame)
    }

    #[test]
    fn an_image_shrinks_and_greys_alike_with_its_channels_first_or_last() {
        let viewing = Viewing { image_size: 2, greyscale: true, ..Viewing::default() };
        let value = |pixel: usize, colour: usize| (pixel + 40 * colour) as f64;
        // The middle pixels of the four blocks are numbers 7, 10, 25 and 28, and the middle colour adds 40.
        let expected = Ok(vec![47.0, 50.0, 65.0, 68.0, 7.0]);
        assert_eq!(frame([6, 6, 3], &viewing, |at| value(at / 3, at % 3)), expected);
        assert_eq!(frame([3, 6, 6], &viewing, |at| value(at % 36, at / 36)), expected);
    }

    #[test]
    fn parts_are_left_out_by_name_and_the_last_step_is_added() {
        let without = |names: &[&str]| {
            let leave_out = names.iter().map(|&name| name.into()).collect();
            frame([6, 6, 3], &Viewing { leave_out, last_action: true, last_reward: true, ..Viewing::default() }, |_| {
                0.0
            })
        };
        assert_eq!(without(&["camera"]), Ok(vec![7.0, 1.0, 1.0, 0.5, 1.0]));
        assert!(without(&["camra"]).unwrap_err().contains("did you mean `camera`?"));
        assert!(without(&["camera", "gear"]).unwrap_err().contains("leaves nothing"));
    }
}
