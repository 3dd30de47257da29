//! The header's tables for a view and a feature extractor.

use rlsmith_nn::extractor::{Convolution, Layout, Pooling};
use rlsmith_policy::internal::{Model, Piece};

use super::activation_number;

#[derive(Default)]
pub(super) struct Tables {
    /// Lists that the other tables point into. The first is that of the plain inputs.
    pub indices: Vec<usize>,
    pub pieces: Vec<String>,
    pub convolutions: Vec<String>,
    pub branches: Vec<String>,
    pub sizes: Vec<(&'static str, usize)>,
}

impl Tables {
    pub fn new(model: &Model) -> Self {
        let nothing = Layout { inputs: 0, plain: vec![], branches: vec![], pointer: None, memory: 0 };
        let layout = model.extractor.as_ref().map_or(&nothing, |extractor| extractor.layout());
        let mut tables = Self { indices: layout.plain.clone(), ..Self::default() };
        let view = model.encoder.view();
        for piece in view.iter().flat_map(|view| &view.pieces) {
            let (patches, rounds) = match piece {
                Piece::Copied(slots) => (tables.patches(&Vec::from_iter(slots.clone()), &[0]), false),
                Piece::Means { origins, taps, rounds } => (tables.patches(origins, taps), *rounds),
            };
            tables.pieces.push(format!("{{{patches}, {}}}", u8::from(rounds)));
        }
        let first_parameter = model.networks().count() * model.network.parameters().len();
        for (number, branch) in layout.branches.iter().enumerate() {
            let (kind, height, width) = match branch.pooling {
                Pooling::None => (0, 0, 0),
                Pooling::Points { height, width } => (1, height, width),
                Pooling::Items { is_flagged } => (2 + u8::from(is_flagged), 0, 0),
            };
            let first = tables.convolutions.len();
            tables.branches.push(format!("{{{first}, {}, {kind}, {height}, {width}}}", branch.layers.len()));
            for (index, layer) in branch.layers.iter().enumerate() {
                let patches = tables.patches(&layer.origins, &layer.taps);
                let start = first_parameter + layout.parameters_of(number, index).start;
                let activation = activation_number(layer.activation);
                tables.convolutions.push(format!("{{{patches}, {}, {activation}, {start}}}", layer.filters));
            }
        }
        let pointed = layout.pointer.map_or(0, |pointer| layout.branches[pointer.branch].last().outputs());
        tables.sizes = vec![
            ("PIECES", tables.pieces.len()),
            ("LAST_ACTION", view.is_some_and(|view| view.viewing.last_action).into()),
            ("LAST_REWARD", model.sees_reward().into()),
            ("EXTRACTS", model.extractor.is_some().into()),
            ("PLAIN", layout.plain.len()),
            ("BRANCHES", layout.branches.len()),
            ("LARGEST_MAP", layout.layers().map(Convolution::outputs).fold(3 * layout.memory + 1, usize::max)),
            ("MEMORY", layout.memory),
            ("MEMORY_START", first_parameter + layout.branch_parameters()),
            ("POINTED_BRANCH", layout.pointer.map_or(layout.branches.len(), |pointer| pointer.branch)),
            ("POINTED_LEN", pointed),
            ("QUERY_LEN", layout.query_len().unwrap_or(0)),
        ];
        tables
    }

    /// Adds both lists, and returns the place and the length of each.
    fn patches(&mut self, origins: &[usize], taps: &[usize]) -> String {
        let first = self.indices.len();
        self.indices.extend(origins.iter().chain(taps));
        format!("{first}, {}, {}, {}", origins.len(), first + origins.len(), taps.len())
    }
}
