//! A safetensors file of flat vectors, with a versioned description and a checksum. Adapted models and checkpoints are
//! stored so.

use std::collections::HashMap;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const FORMAT: u64 = 1;

fn checksum<'a>(description: &Value, vectors: impl Iterator<Item = &'a [u8]>) -> u32 {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(description.to_string().as_bytes());
    for bytes in vectors {
        checksum.update(bytes);
    }
    checksum.finalize()
}

/// `kind` is the key of its description in the file's metadata.
pub fn write<const N: usize>(
    kind: &str,
    description: &impl Serialize,
    names: [&str; N],
    vectors: [&[f32]; N],
) -> Vec<u8> {
    let description = json!(description);
    let vectors = vectors.map(bytemuck::cast_slice::<f32, u8>);
    let header =
        json!({"format": FORMAT, "checksum": checksum(&description, vectors.into_iter()), "content": description});
    let views = vectors.map(|bytes| TensorView::new(Dtype::F32, vec![bytes.len() / 4], bytes).expect("whole floats"));
    let metadata = HashMap::from([(kind.to_owned(), header.to_string())]);
    safetensors::serialize(names.into_iter().zip(views), Some(metadata)).expect("the views are consistent")
}

pub fn read<T: DeserializeOwned, const N: usize>(
    kind: &str,
    bytes: &[u8],
    names: [&str; N],
) -> Result<(T, [Vec<f32>; N]), String> {
    let damaged = |cause: &dyn std::fmt::Display| format!("it is damaged or is not rlsmith's ({cause})");
    let (_, metadata) = SafeTensors::read_metadata(bytes).map_err(|error| damaged(&error))?;
    let header =
        metadata.metadata().as_ref().and_then(|all| all.get(kind)).ok_or_else(|| damaged(&"no description"))?;
    let header: Value = serde_json::from_str(header).map_err(|error| damaged(&error))?;
    if header["format"].as_u64().is_some_and(|format| format > FORMAT) {
        return Err("a later release wrote it; upgrade rlsmith".into());
    }
    let file = SafeTensors::deserialize(bytes).map_err(|error| damaged(&error))?;
    let vectors = names.map(|name| file.tensor(name).map_or(&[][..], |view| view.data()));
    if header["checksum"] != checksum(&header["content"], vectors.into_iter()) {
        return Err(damaged(&"its checksum is wrong"));
    }
    let description = T::deserialize(&header["content"]).map_err(|error| damaged(&error))?;
    Ok((description, vectors.map(bytemuck::pod_collect_to_vec)))
}
