//! `neap node drain`, `resume` and `forget`.

use std::time::Duration;

use clap::Args;
use neap_messages::{
    Code, NodeName, Token,
    admin::{Drain, ForgetNode, Resume, ShowNode},
    capacity::Grace,
    node::NodeState,
    view::NodeView,
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    failure::{Outcome, exit},
    global::Global,
    print, words,
};

const POLL_EVERY: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct ResumeArgs {
    node: NodeName,
    /// A reason, for the event
    #[arg(long, value_name = "TEXT")]
    why: Option<String>,
}

#[derive(Args)]
pub struct DrainArgs {
    #[command(flatten)]
    target: ResumeArgs,
    /// Preempt what still runs after this long
    #[arg(long, value_name = "T|never", default_value_t)]
    grace: Grace,
    /// Return at once
    #[arg(long)]
    no_wait: bool,
}

pub async fn drain(global: &Global, DrainArgs { target, grace, no_wait }: &DrainArgs) -> Outcome {
    let client = &global.connect().await?;
    let request = Some(Token::random());
    let name = &target.node;
    let mut node = client.ask(Drain { request, node: name.clone(), grace: *grace, why: target.why.clone() }).await?;
    if *no_wait {
        return report(global, &node);
    }
    if node.containers > 0 {
        print::note(&format!("waiting for {} on {name} to end", words::count(node.containers as u64, "task")));
    }
    while node.containers > 0 {
        if node.state == NodeState::Ready {
            return Err(Code::Conflict.because(format!("{name} was resumed before it was empty")).into());
        }
        sleep(POLL_EVERY).await;
        node = client.keep_asking(ShowNode { node: name.clone() }).await?;
    }
    report(global, &node)
}

pub async fn resume(global: &Global, ResumeArgs { node, why }: &ResumeArgs) -> Outcome {
    let client = &global.connect().await?;
    let node = client.ask(Resume { request: Some(Token::random()), node: node.clone(), why: why.clone() }).await?;
    report(global, &node)
}

pub async fn forget(global: &Global, node: &NodeName) -> Outcome {
    global.connect().await?.ask(ForgetNode::new(Some(Token::random()), node.clone())).await?;
    if global.json {
        print::json(&json!({ "forgotten": node }));
    } else {
        print::line(&format!("{node} is forgotten"));
    }
    Ok(exit::DONE)
}

fn report(global: &Global, node: &NodeView) -> Outcome {
    if global.json {
        print::json(node);
    } else {
        print::line(&format!("{} is {}", node.name, node.state));
    }
    Ok(exit::DONE)
}
