//! Learning curves as TensorBoard event files, one for each trial. Field numbers are event.proto's and summary.proto's.

use std::io::Write;
use std::path::Path;

use prost::Message;
use rlsmith_base::Error;

use crate::trial::{Detail, Trial};

pub(super) const FOLDER: &str = "tensorboard";

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, required, tag = "2")]
    value: f32,
}

/// A TFRecord: the length and then the message, each followed by its masked CRC-32C.
fn push(file: &mut Vec<u8>, event: &Event) {
    let message = event.encode_to_vec();
    for part in [&(message.len() as u64).to_le_bytes()[..], &message] {
        file.extend(part);
        file.extend(crc32c::crc32c(part).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes());
    }
}

/// Wall times count the trial's own seconds, which is what TensorBoard's relative axis shows.
fn events<D: Detail>(trial: &Trial<D>) -> Vec<u8> {
    let mut file = Vec::new();
    push(&mut file, &Event { file_version: Some("brain.Event:2".into()), ..Event::default() });
    let under_way = trial.running().into_iter().flat_map(|segment| &segment.progress.curve);
    let under_way = under_way.map(|point| (point, trial.train_steps, trial.secs));
    for (point, steps_before, secs_before) in trial.curve.iter().map(|point| (point, 0, 0.0)).chain(under_way) {
        let scalars = [
            ("eval/score", point.validation),
            ("rollout/ep_rew_mean", point.training_return),
            ("rollout/shaped_return", point.terms.iter().copied().reduce(|a, b| a + b)),
        ];
        let values =
            scalars.into_iter().filter_map(|(tag, value)| Some(Scalar { tag: tag.into(), value: value? as f32 }));
        let step = (trial.inherited_steps + steps_before + point.train_steps) as i64;
        let summary = Some(Summary { values: values.collect() });
        push(&mut file, &Event { wall_time: secs_before + point.secs, step, file_version: None, summary });
    }
    file
}

/// Only adds to what is there where it can, since a TensorBoard that is watching reads on from where it was.
pub(crate) fn write<D: Detail>(run: &Path, trial: &Trial<D>) -> Result<(), Error> {
    let algorithm: String = trial.candidate.algorithm.chars().filter(char::is_ascii_alphanumeric).collect();
    let folder = run.join(FOLDER).join(format!("trial-{}-{algorithm}", trial.id));
    let path = folder.join("events.out.tfevents.rlsmith");
    let events = events(trial);
    let written = match std::fs::read(&path).ok().and_then(|earlier| events.strip_prefix(&earlier[..])) {
        Some(rest) => std::fs::File::options().append(true).open(&path).and_then(|mut file| file.write_all(rest)),
        None => std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&path, &events)),
    };
    written.map_err(|error| rlsmith_base::unwritable(&path, error))
}
