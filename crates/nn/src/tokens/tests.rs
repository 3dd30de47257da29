use ndarray::{Array2, Axis, s};
use rand::{RngExt, SeedableRng};

use super::*;
use crate::Rng;
use crate::tests::on_every_path;

/// Values that bf16 holds exactly.
fn random(rows: usize, columns: usize, rng: &mut Rng) -> Array2<f32> {
    Array2::from_shape_fn((rows, columns), |_| f32::from_bits(rng.random_range(-1f32..1.0).to_bits() & 0xffff_0000))
}

fn assert_close(found: &Array2<f32>, expected: &Array2<f32>) {
    assert_eq!(found.dim(), expected.dim());
    assert!((found - expected).iter().all(|error| error.abs() < 1e-4), "{found}\n{expected}");
}

#[test]
fn packed_products_match_plain_ones_in_both_directions() {
    on_every_path(|| {
        let rng = &mut Rng::seed_from_u64(0);
        for (rows, outputs, inputs) in [(1, 32, 32), (5, 7, 3), (13, 70, 45), (25, 64, 96)] {
            let weights = random(outputs, inputs, rng);
            let mut words = vec![0; packed_words(outputs, inputs)];
            for (panel, part) in words.chunks_mut(packed_words(1, inputs)).zip(weights.axis_chunks_iter(Axis(0), PANEL))
            {
                pack(panel, part.nrows(), inputs, |output, input| (part[(output, input)].to_bits() >> 16) as u16);
            }
            let packed = Packed::new(&words, outputs, inputs);
            assert_eq!(packed.row(outputs - 1).collect::<Vec<_>>(), weights.row(outputs - 1).to_vec());

            let input = random(rows, inputs, rng);
            let mut output = Array2::from_elem((rows, outputs), f32::NAN);
            for (panel, part) in output.axis_chunks_iter_mut(Axis(1), PANEL).enumerate() {
                packed.product(panel, input.view(), part, Store::Set);
            }
            assert_close(&output, &input.dot(&weights.t()));

            let gradient = random(rows, outputs, rng);
            let mut sum = input.clone();
            for (panel, part) in sum.axis_chunks_iter_mut(Axis(1), PANEL).enumerate() {
                packed.transposed_product(panel, gradient.view(), part, Store::Add, &mut Vec::new());
            }
            assert_close(&sum, &(input + gradient.dot(&weights)));
        }
    });
}

#[test]
fn thin_products_match_plain_ones_on_picked_rows() {
    on_every_path(|| {
        let rng = &mut Rng::seed_from_u64(1);
        let picks = [6, 0, 3, 4, 1];
        for (rows, width) in [(1, 5), (2, 64), (3, 32), (7, 117)] {
            let left = random(rows, width, rng);
            let wide = random(7, width + 3, rng);
            let right = wide.slice(s![.., 3..]);
            let picked = right.select(Axis(0), &picks.map(|pick| pick as usize));
            let mut products = Array2::zeros((rows, picks.len()));
            dots(left.view(), right, Picks::Only(&picks), 0.5, products.view_mut());
            assert_close(&products, &(0.5 * left.dot(&picked.t())));

            let mut gathered = left.clone();
            combine(products.view(), right, Picks::Only(&picks), gathered.view_mut(), Picks::All);
            assert_close(&gathered, &(&left + products.dot(&picked)));

            let mut scattered = Array2::zeros((7, width));
            combine(products.t(), left.view(), Picks::All, scattered.view_mut(), Picks::Only(&picks));
            assert_close(&scattered.select(Axis(0), &[6, 0, 3, 4, 1]), &products.t().dot(&left));
            assert_eq!(scattered.row(2).sum(), 0.0);
        }
    });
}

#[test]
fn rowwise_functions_give_hand_computed_values() {
    on_every_path(|| {
        let mut normed = [0.0; 2];
        // The mean square of 3 and 4 is 12.5, and with epsilon it is 16.
        rms_norm(&[3.0, 4.0], &[1.0, 2.0], 3.5, &mut normed);
        assert_eq!(normed, [0.75, 2.0]);

        let mut gated = [0.0];
        swiglu(&[3f32.ln()], &[2.0], &mut gated);
        assert!((gated[0] - 1.5 * 3f32.ln()).abs() < 1e-6);

        let mut values = [0.0, 2.0 * 3f32.ln(), f32::MIN];
        let log_denominator = softmax(&mut values, 0.5);
        assert!((log_denominator - 4f32.ln()).abs() < 1e-6 && (values[1] - 0.75).abs() < 1e-6 && values[2] == 0.0);
    });
}
