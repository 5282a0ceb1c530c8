//! The connection from `srun` to the agent on one node.

use neap_client::{Client, CommandOutput, RemoteProcess, console::Wanted};
use neap_messages::Attempt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex, split},
    select,
    sync::mpsc,
    task::spawn_local,
};

use super::{
    agent::{self, Direct},
    protocol::{self, CHUNK_BYTES, Order, Report},
};
use crate::{failure::Failure, job};

/// A report, or why the node will send no more. Each comes with the node's position in the step.
pub type News = (usize, Result<Report, String>);

pub struct Link(mpsc::UnboundedSender<Order>);

impl Link {
    /// Runs an agent in this process.
    pub fn local(node_id: usize, news: mpsc::Sender<News>, direct: Option<Direct>) -> Self {
        let (near, far) = duplex(CHUNK_BYTES);
        let (reader, writer) = split(far);
        Self::over(near, node_id, news, async { Ok(agent::serve(reader, writer, direct).await?) })
    }

    /// Starts an agent in another member of the job.
    pub fn remote(node_id: usize, news: mpsc::Sender<News>, client: Client, member: Attempt) -> Self {
        let (near, far) = duplex(CHUNK_BYTES);
        Self::over(near, node_id, news, async move {
            let command = job::own_command(job::TASKS, &[])?;
            let process = job::exec(&client, member, command, Wanted { input: true, terminal: false }).await?;
            let carried = carry(far, &process).await;
            _ = process.hang_up().await;
            carried
        })
    }

    fn over(
        stream: DuplexStream,
        node_id: usize,
        news: mpsc::Sender<News>,
        far_end: impl Future<Output = Result<(), Failure>> + 'static,
    ) -> Self {
        let (mut reader, mut writer) = split(stream);
        let (orders, mut to_send) = mpsc::unbounded_channel();
        let far_end = spawn_local(far_end);
        spawn_local(async move {
            while let Some(order) = to_send.recv().await
                && protocol::write(&mut writer, &order).await.is_ok()
            {}
        });
        spawn_local(async move {
            let last = loop {
                match protocol::read(&mut reader).await {
                    Ok(Report::Done) => break Ok(Report::Done),
                    Ok(report) => _ = news.send((node_id, Ok(report))).await,
                    Err(error) => break Err(error.to_string()),
                }
            };
            drop(reader);
            // The far end knows better why the stream has broken off.
            let failure = far_end.await.ok().and_then(Result::err);
            _ = news.send((node_id, last.map_err(|error| failure.map_or(error, |failure| failure.message)))).await;
        });
        Self(orders)
    }

    /// An agent that has gone takes no orders, and its link reports that.
    pub fn send(&self, order: Order) {
        _ = self.0.send(order);
    }
}

/// Copies between the stream and the process's standard streams, until the process has ended.
async fn carry(stream: DuplexStream, process: &RemoteProcess) -> Result<(), Failure> {
    let (mut reader, mut writer) = split(stream);
    let send = async {
        let mut bytes = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = reader.read(&mut bytes).await
            && process.write(&bytes[..length]).await?
        {}
        Ok::<(), Failure>(())
    };
    let receive = async {
        let mut complaint = Vec::new();
        loop {
            match process.read().await? {
                CommandOutput::Bytes(bytes) => {
                    complaint.extend(bytes.stderr);
                    writer.write_all(&bytes.stdout).await?;
                }
                CommandOutput::Exit(exit) if exit.code == Some(0) => return Ok(()),
                CommandOutput::Exit(exit) if complaint.is_empty() => {
                    return Err(Failure::new(exit.note.unwrap_or("its tasks were killed".into())));
                }
                CommandOutput::Exit(_) => return Err(Failure::new(String::from_utf8_lossy(&complaint).trim())),
            }
        }
    };
    select! {
        received = receive => received,
        Err(failure) = send => Err(failure),
        never = process.keep_alive() => match never {},
    }
}
