//! Says what a command is about to do, and asks.

use std::io::stdin;

use snowsink_ops::Error;

use crate::logging::{tell, without_progress};

#[derive(clap::Args)]
pub struct Confirmation {
    /// Do not ask.
    #[arg(long, short)]
    yes: bool,
}

impl Confirmation {
    pub fn ask(&self, plan: &str) -> Result<(), Error> {
        tell(&format!("{plan}{}", if self.yes { "" } else { " Go on? [y/N]" }));
        let mut answer = String::new();
        if !self.yes {
            without_progress(|| stdin().read_line(&mut answer))?;
        }
        match self.yes || matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            true => Ok(()),
            false => Err(Error::Refused("nothing was changed; answer `yes`, or pass --yes".into())),
        }
    }
}
