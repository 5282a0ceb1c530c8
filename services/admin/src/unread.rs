//! A request whose body has not been decoded. Decoding can be the costliest part of a request, so it waits until the sender's
//! limits have been checked.

use neap_messages::{
    Code, Refusal,
    codec::Format,
    inbox::{AdminInbox, Inbox, ToAdmin, check_size},
    subject::Role,
    upgrade::JobOptions,
};
use schemars::{Schema, SchemaGenerator};
use serde::Deserialize;

pub struct Unread {
    verb: &'static str,
    sender: Role,
    format: Format,
    body: Vec<u8>,
}

/// What the verb `submit` would drop as an unknown field.
#[derive(Deserialize)]
struct StrayOptions {
    options: JobOptions,
}

impl Unread {
    pub fn read(self) -> Result<AdminInbox, Refusal> {
        let Self { verb, sender, format, body } = self;
        let message = AdminInbox::decode(verb, sender, format, &body)?;
        if matches!(message, AdminInbox::Base(ToAdmin::Submit(_)))
            && format.decode::<StrayOptions>(&body).is_ok_and(|stray| !stray.options.is_empty())
        {
            return Err(Code::Invalid.because("the verb submit takes no options: send this job under submit_v2"));
        }
        Ok(message)
    }
}

impl Inbox for Unread {
    const OWNER: Role = AdminInbox::OWNER;
    const ROUTES: &'static [(&'static str, &'static [Role])] = AdminInbox::ROUTES;

    fn schemas(generator: &mut SchemaGenerator) -> Vec<(Schema, Option<Schema>)> {
        AdminInbox::schemas(generator)
    }

    fn verb(&self) -> &'static str {
        self.verb
    }

    fn encode(&self, _: Format) -> Vec<u8> {
        self.body.clone()
    }

    fn decode(verb: &str, sender: Role, format: Format, body: &[u8]) -> Result<Self, Refusal> {
        let Some((verb, _)) = ToAdmin::ROUTES.iter().chain(AdminInbox::ROUTES).find(|(known, _)| *known == verb) else {
            // Clients know an older admin by the exact words of this refusal.
            return Err(AdminInbox::decode(verb, sender, format, &[]).expect_err("the verb is in neither table"));
        };
        check_size(body.len())?;
        Ok(Self { verb, sender, format, body: body.into() })
    }
}
