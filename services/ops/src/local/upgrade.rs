//! Raising the local cluster's level. All its services come from one binary, so no operator has to decide when.

use std::time::{Duration, Instant};

use neap_client::Client;
use neap_messages::{
    Code, Refusal,
    admin::Pong,
    upgrade::{Build, FinishUpgrade},
};
use tokio::time::sleep;

/// Admin refuses to raise the level until a scheduler that has just started has heard from every service.
const FINISH_WITHIN: Duration = Duration::from_secs(15);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// Finishes the upgrade, unless the cluster runs another version than this program. Repeating it changes nothing.
pub async fn finish_if_current(client: &Client, pong: &Pong) -> Result<(), Refusal> {
    if pong.version != Build::current().version {
        return Ok(());
    }
    let began = Instant::now();
    loop {
        match client.keep_asking(FinishUpgrade::default()).await {
            Ok(_) => return Ok(()),
            Err(refusal) if refusal.code == Code::Conflict && began.elapsed() < FINISH_WITHIN => {
                sleep(ASK_AGAIN_AFTER).await;
            }
            Err(refusal) => return Err(refusal),
        }
    }
}
