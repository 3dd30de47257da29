//! From settings to the way a policy sees its observations.

use rlsmith_env::{Form, Image, Spaces};
use rlsmith_policy::internal::{Design, Encoder, Reader, Viewing};

use crate::settings::Settings;

/// Up to this side an image is a grid, in which every cell counts.
const GRID_SIDE: usize = 12;

/// A grid gets MinAtar's one layer. A picture gets strides that leave a few hundred numbers.
fn convolutions(image: Image, has_points: bool) -> Vec<[usize; 3]> {
    let side = image.height.min(image.width);
    if side <= GRID_SIDE {
        return vec![[16, side.min(3), 1]];
    }
    let stride = ((side + 5) / 11).clamp(2, 8);
    let mut layers = vec![[16, 2 * stride, stride]];
    let mut side = side / stride - 1;
    // Points need a fine map.
    if has_points {
        layers.push([16, 3, 1]);
    }
    while side > 7 && !has_points {
        layers.push([32, 3, 2]);
        side = (side - 1) / 2;
    }
    layers
}

impl Settings {
    /// The encoder, before it has learned any scale, and what reads its outputs.
    pub(crate) fn design(&self, spaces: &Spaces) -> Result<(Encoder, Design), String> {
        let viewing = Viewing {
            leave_out: self.leave_out.clone(),
            image_size: self.image_size,
            greyscale: self.greyscale,
            last_action: self.memory > 0,
            last_reward: self.memory > 0 && self.memory_sees_reward,
        };
        let encoder = Encoder::viewing(spaces, &viewing, self.frame_stack)?;
        let encoder = encoder.with_clock(self.clock.div_ceil(self.action_repeat));
        let candidates = spaces.candidates().filter(|list| self.pointer && viewing.keeps(list));
        let mut readers = Vec::new();
        for (number, part) in encoder.parts().iter().enumerate() {
            let choices =
                spaces.single_choice().filter(|_| candidates.as_ref().is_some_and(|own| own.name == part.name));
            let has_points = self.image_encoder == "points";
            let reader = match part.form {
                Form::Image(image) if has_points || self.image_encoder == "conv" => Reader::Image {
                    convolutions: self.conv_arch.clone().unwrap_or_else(|| convolutions(image, has_points)),
                    features: (!has_points).then_some(self.image_features),
                },
                Form::List { is_flagged, .. } if choices.is_some() || (is_flagged && self.list_encoder == "pool") => {
                    Reader::List { widths: self.list_arch.clone(), choices }
                }
                _ => continue,
            };
            readers.push((number, reader));
        }
        Ok((encoder, Design { readers, memory: self.memory }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_of_image_gets_convolutions_that_fit_and_leave_little() {
        for (side, has_points) in (1..500).flat_map(|side| [(side, false), (side, true)]) {
            let mut left = side;
            for [_, kernel, stride] in
                convolutions(Image { planes: 1, height: side, width: side, depth: 3 }, has_points)
            {
                left = left.checked_sub(kernel).unwrap() / stride + 1;
            }
            assert!(has_points || left <= 10, "{side} leaves {left}");
        }
    }
}
