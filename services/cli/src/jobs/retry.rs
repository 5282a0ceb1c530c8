//! `neap retry`.

use neap_messages::{JobRef, Token, admin::Retry};

use crate::{
    client::Client,
    failure::{Outcome, exit},
    show,
};

/// It prints the job's id, as `submit` does.
pub async fn retry(client: &Client, job: JobRef) -> Outcome {
    let retried = client.ask(Retry { request: Some(Token::random()), job }).await?;
    if client.json {
        show::json(&retried);
    } else {
        show::note(&format!("job {}: {} will run again", retried.id, show::count(retried.tasks, "failed task")));
        show::line(&retried.id.to_string());
    }
    Ok(exit::DONE)
}
