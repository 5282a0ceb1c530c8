//! `neap retry`.

use neap_messages::{JobRef, Token, admin::Retry};

use crate::{
    failure::{Outcome, exit},
    global::Global,
    print, words,
};

/// Prints the job's id, as `submit` does.
pub async fn retry(global: &Global, job: JobRef) -> Outcome {
    let client = &global.connect().await?;
    let retried = client.ask(Retry { request: Some(Token::random()), job }).await?;
    if global.json {
        print::json(&retried);
    } else {
        print::note(&format!("job {}: {} will run again", retried.id, words::count(retried.tasks, "failed task")));
        print::line(&retried.id.to_string());
    }
    Ok(exit::DONE)
}
