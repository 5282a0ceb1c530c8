//! Commands that start, follow and stop jobs.

mod cancel;
mod lines;
mod logs;
mod options;
mod relay;
mod resize;
mod run;
mod task_ref;
mod wait;

use neap_messages::{
    Code, JobId, Refusal, Token,
    admin::{Submit, Upload},
};
use serde_json::json;

use self::options::Prepared;
pub use self::{
    cancel::{CancelArgs, cancel},
    logs::{LogsArgs, logs},
    options::JobArgs,
    resize::{ResizeArgs, resize},
    run::run,
    task_ref::TaskRef,
    wait::{WaitArgs, wait},
};
use crate::{
    args::Global,
    client::Client,
    failure::{Outcome, exit},
    show,
};

pub async fn submit(global: &Global, args: &JobArgs) -> Outcome {
    let job = args.prepare(global, false)?;
    let id = send(&Client::connect(global).await?, job).await?;
    show::line(&if global.json { json!({ "id": id }).to_string() } else { id.to_string() });
    Ok(exit::DONE)
}

async fn send(client: &Client, Prepared { spec, pages }: Prepared) -> Result<JobId, Refusal> {
    if let Some(lines) = &spec.work.launch.lines {
        for page in pages {
            client.ask(Upload { upload: lines.upload, page }).await?;
        }
    }
    let submitted = client.ask(Submit { request: Some(Token::random()), job: spec }).await.map_err(|refusal| {
        let doubt =
            if refusal.code == Code::Unavailable { "; `neap ps` will show whether the job got through" } else { "" };
        refusal.code.because(format!("{refusal}{doubt}"))
    })?;
    submitted.warnings.iter().for_each(|warning| show::note(&format!("warning: {warning}")));
    Ok(submitted.id)
}
