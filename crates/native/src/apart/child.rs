//! One instance's process.

use std::io::{BufReader, Write};

use rlsmith_engine::executor::protocol::{GREETING, receive, send};
use rlsmith_engine::platform::take_standard_streams;
use rlsmith_env::{EnvError, Frame};

use super::{Order, Reply};

fn reply_for(result: Result<(), EnvError>, frame: &mut Frame) -> Reply {
    match (result, std::mem::take(&mut frame.faults).pop()) {
        (Err(refusal), _) => Reply::Refused(refusal.to_string()),
        (Ok(()), Some((_, fault))) => Reply::Failed(fault.to_string()),
        (Ok(()), None) => Reply::Done(
            frame.observations.clone(),
            frame.infos.clone(),
            frame.masks.clone(),
            frame.rewards[0],
            frame.terminated[0],
            frame.truncated[0],
        ),
    }
}

/// Serves a worker over the standard streams until it closes them.
pub fn serve() -> std::io::Result<()> {
    let (orders, mut replies) = take_standard_streams()?;
    let mut orders = BufReader::new(orders);
    replies.write_all(GREETING)?;
    let Some(Order::Load(origin)) = receive(&mut orders) else { return Ok(()) };
    let (mut instance, simulator) = match origin.load().and_then(|own| Ok((own.open(1)?, own))) {
        Ok(opened) => opened,
        Err(refusal) => return send(&mut replies, &Reply::Refused(refusal.to_string())),
    };
    let mut frame = simulator.description().frame(1);
    send(&mut replies, &Reply::Loaded(Box::new(simulator.description().clone())))?;
    while let Some(order) = receive(&mut orders) {
        let result = match order {
            Order::Reset(start) => {
                frame.infos.fill(f64::NAN);
                instance.reset(0, &start, &mut frame)
            }
            Order::Step(action) => instance.step(&action, &mut frame),
            Order::Load(_) => break,
        };
        send(&mut replies, &reply_for(result, &mut frame))?;
    }
    Ok(())
}
