//! A feature extractor's architecture as a policy file holds it, and its layout over an encoder's inputs.

use rlsmith_env::{Form, Image, Part};
use rlsmith_nn::Activation;
use rlsmith_nn::extractor::{Branch, Convolution, Layout, Pointer, Pooling};
use serde::{Deserialize, Serialize};

use crate::encoder::Encoder;

const MAX_LAYERS: usize = 16;
const MAX_WIDTH: usize = 8192;
const MAX_OUTPUTS: usize = 1 << 22;

/// The default extracts nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Design {
    /// Each with the number of its part of a frame.
    pub readers: Vec<(usize, Reader)>,
    /// The length of the recurrent state.
    pub memory: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Reader {
    /// Each convolution is its filters, their side and its stride, and a stack's frames are more channels. Then comes
    /// a dense layer of `features`, or without any the last filters' feature points.
    Image { convolutions: Vec<[usize; 3]>, features: Option<usize> },
    /// The same dense layers for each item. Each frame of a stack has its own. With `choices`, the action points at one
    /// of that many items of the latest frame.
    List { widths: Vec<usize>, choices: Option<usize> },
}

fn image_branch(
    mut image: Image,
    mut starts: Vec<usize>,
    convolutions: &[[usize; 3]],
    features: Option<usize>,
) -> Result<Branch, String> {
    let mut layers = Vec::new();
    for &[filters, side, stride] in convolutions {
        let Image { planes, height, width, depth } = image;
        if side > height.min(width) {
            return Err(format!(
                "filters of {side} by {side} do not fit in the {height} by {width} pixels that they are given; make \
                 `conv_arch` smaller or `image_size` larger"
            ));
        }
        let places = |len: usize| (len - side) / stride + 1;
        let next = Image { planes: 1, height: places(height), width: places(width), depth: filters };
        if next.size() > MAX_OUTPUTS {
            return Err(format!(
                "a convolution has over {MAX_OUTPUTS} outputs; shrink the image, or use a longer stride"
            ));
        }
        let origins = (0..next.height * next.width).map(|at| image.index(0, at / next.width, at % next.width) * stride);
        let rows = (0..planes * side).map(|row| image.index(row / side, row % side, 0));
        let rows = starts.iter().flat_map(|start| rows.clone().map(move |row| start + row));
        let taps = rows.flat_map(|row| row..row + side * depth).collect();
        layers.push(Convolution { origins: origins.collect(), taps, filters, activation: Activation::Relu });
        (image, starts) = (next, vec![0]);
    }
    let Some(filters) = features else {
        layers.iter_mut().rev().take(1).for_each(|last| last.activation = Activation::Identity);
        return Ok(Branch { layers, pooling: Pooling::Points { height: image.height, width: image.width } });
    };
    layers.push(Convolution {
        origins: vec![0],
        taps: (0..image.size()).collect(),
        filters,
        activation: Activation::Relu,
    });
    Ok(Branch { layers, pooling: Pooling::None })
}

fn list_branch(mut start: usize, items: usize, mut item_len: usize, widths: &[usize], is_flagged: bool) -> Branch {
    let mut layers = Vec::new();
    for &filters in widths {
        let origins = (0..items).map(|item| start + item * item_len).collect();
        layers.push(Convolution { origins, taps: (0..item_len).collect(), filters, activation: Activation::Relu });
        (start, item_len) = (0, filters);
    }
    Branch { layers, pooling: Pooling::Items { is_flagged } }
}

impl Reader {
    fn is_within_limits(&self) -> bool {
        let (layers, sizes) = match self {
            Self::Image { convolutions, features } => {
                (convolutions.len(), [convolutions.as_flattened(), features.as_slice()].concat())
            }
            Self::List { widths, .. } => (widths.len(), widths.clone()),
        };
        (1..=MAX_LAYERS).contains(&layers) && sizes.iter().all(|size| (1..=MAX_WIDTH).contains(size))
    }
}

impl Design {
    /// `None` if it extracts nothing.
    pub fn layout(&self, encoder: &Encoder) -> Result<Option<Layout>, String> {
        if *self == Self::default() {
            return Ok(None);
        }
        let is_ordered = self.readers.is_sorted_by(|earlier, later| earlier.0 < later.0);
        if self.memory > MAX_WIDTH || !is_ordered || !self.readers.iter().all(|own| own.1.is_within_limits()) {
            return Err(format!("an encoder needs 1 to {MAX_LAYERS} layers, with sizes from 1 to {MAX_WIDTH}"));
        }
        let mut is_read = vec![false; encoder.width()];
        let (mut branches, mut pointer) = (Vec::new(), None);
        for (number, reader) in &self.readers {
            let Some(Part { slots, form, .. }) = encoder.parts().get(*number) else {
                return Err("an encoder reads a part that the observation lacks".into());
            };
            let len = encoder.input_at(0, slots.end) - encoder.input_at(0, slots.start);
            let starts: Vec<usize> = (0..encoder.frames()).map(|frame| encoder.input_at(frame, slots.start)).collect();
            starts.iter().for_each(|&start| is_read[start..start + len].fill(true));
            match (reader, *form) {
                (Reader::Image { convolutions, features }, Form::Image(image)) => {
                    branches.push(image_branch(image, starts, convolutions, *features)?);
                }
                (Reader::List { widths, choices }, Form::List { items, is_flagged, .. }) if *choices <= Some(items) => {
                    branches
                        .extend(starts.iter().map(|&start| list_branch(start, items, len / items, widths, is_flagged)));
                    pointer = choices.map(|choices| Pointer { branch: branches.len() - 1, choices }).or(pointer);
                }
                _ => return Err("an encoder does not suit the part that it reads".into()),
            }
        }
        let plain = (0..encoder.width()).filter(|&input| !is_read[input]).collect();
        Ok(Some(Layout { inputs: encoder.width(), plain, branches, pointer, memory: self.memory }))
    }
}
