//! Ends a command together with all that it started.

use std::process::{Child, Command};

use crate::Result;

/// A process group, on systems that have them.
///
/// The terminal's Ctrl-C does not reach another group. So its leader is a shell that waits on a
/// pipe from this process, and kills the group when that closes, however this process ended.
pub struct Group(Option<Child>);

impl Group {
    #[cfg(unix)]
    pub fn around(command: &mut Command) -> Result<Self> {
        use std::os::unix::process::CommandExt;
        use std::process::Stdio;

        use crate::ResultExt;

        let leader = Command::new("/bin/sh")
            .args(["-c", "read -r line; kill -s KILL 0"])
            .env_clear()
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context(|| "cannot start /bin/sh")?;
        command.process_group(leader.id() as i32);
        Ok(Self(Some(leader)))
    }

    #[cfg(not(unix))]
    pub fn around(_: &mut Command) -> Result<Self> {
        Ok(Self(None))
    }

    pub fn kill(mut self) -> Result<()> {
        // Waiting closes the pipe.
        self.0.take().map(|mut leader| leader.wait()).transpose()?;
        Ok(())
    }
}

impl Drop for Group {
    /// What a command that ended in time left running, such as a server, is meant to stay.
    fn drop(&mut self) {
        if let Some(leader) = &mut self.0 {
            let _ = leader.kill().and_then(|()| leader.wait());
        }
    }
}
