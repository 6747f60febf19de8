//! Docker in Docker, as CI systems have it: an engine in a container, reached over TLS from another network namespace.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result};
use futures::FutureExt;
use nodeproof_e2e::{
    Sandbox, await_line, finish,
    plain::{beside, docker},
};
use nodeproof_host::{Home, process, retry};
use nodeproof_model::EngineKind;
use nodeproof_offline::PrivateEngine;
use nodeproof_provision::Engine;
use tokio::process::Command;

use crate::shared::{Skipped, healthy, name};

const LIMIT: Duration = Duration::from_secs(5 * 60);
const ADDRESS: &str = "192.0.2.2";
/// One certificate is the authority, the server and the client.
const CERTIFICATES: &str = r#"mkdir certs && cd certs
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=test \
        -addext "subjectAltName=IP:$0" -keyout key.pem -out cert.pem
    cp cert.pem ca.pem"#;
const DAEMON: &str = r#"mount --make-rshared /
    exec tini -- dockerd --host tcp://0.0.0.0:2376 --bridge none --tlsverify --shutdown-timeout 1 \
        --tlscacert /certs/ca.pem --tlscert /certs/cert.pem --tlskey /certs/key.pem"#;

struct Nested<'a> {
    outer: &'a Engine,
    name: String,
    sandbox: Sandbox,
}

impl Nested<'_> {
    /// Runs in the outer engine's network namespace, with a state and Docker settings of its own.
    fn command(&self, program: &Path, line: &str) -> Command {
        let mut command = beside(self.outer, program);
        command.args(line.split_whitespace()).current_dir(self.sandbox.path("")).env_remove("DOCKER_HOST");
        command.env("NODEPROOF_HOME", self.sandbox.path("")).env("DOCKER_CONFIG", self.sandbox.path("docker"));
        command.env_remove("NODEPROOF_IMAGE_ARCHIVE").env_remove("NODEPROOF_STORE").kill_on_drop(true);
        command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::piped());
        command
    }

    fn nodeproof(&self, line: &str) -> Result<Command> {
        Ok(self.command(self.sandbox.command("")?.as_std().get_program().as_ref(), line))
    }

    async fn inner(&self, line: &str) -> Result<String> {
        process::output(&mut self.command("docker".as_ref(), &format!("--context nested {line}")), LIMIT).await
    }

    async fn inventory(&self) -> Result<String> {
        Ok(self.inner("ps --all --quiet").await?
            + &self.inner("volume ls --quiet").await?
            + &self.inner("network ls --quiet").await?)
    }

    async fn start(&self) -> Result<()> {
        docker(self.outer, &["start", &self.name]).await?;
        retry(LIMIT / 5, "waiting for the inner engine", || self.inner("version")).await.map(drop)
    }

    async fn make(&self, image: &str) -> Result<()> {
        let (name, (root, _)) = (&self.name, PrivateEngine::prepare(&Home::locate()?).await?);
        let shell = async |script: &str, arguments: &[&str]| {
            let mut command = self.outer.command("bash".as_ref());
            command.args(["-eo", "pipefail", "-c", script]).args(arguments).current_dir(self.sandbox.path(""));
            process::output(command.env("DOCKER_CONFIG", self.sandbox.path("docker")), LIMIT).await
        };
        shell(CERTIFICATES, &[ADDRESS]).await?;
        shell(r#"tar -cC "$0" . -C "$PWD" certs | docker import - "$1""#, &[&root.to_string_lossy(), name]).await?;
        docker(self.outer, &["network", "create", "--subnet=192.0.2.0/24", name]).await?;
        let options = ["--privileged", "--volume=/var/lib/docker", "--tmpfs=/run", "--env=PATH=/usr/sbin:/usr/bin"];
        let place = ["--name", name, "--network", name, "--ip", ADDRESS, name, "/usr/bin/dash", "-ec", DAEMON];
        docker(self.outer, &[&["create"], &options[..], &place].concat()).await?;
        let settings = format!("host=tcp://{ADDRESS}:2376,ca=certs/ca.pem,cert=certs/cert.pem,key=certs/key.pem");
        shell(r#"docker context create nested --docker "$0""#, &[&settings]).await?;
        self.start().await?;
        shell(r#"docker save --output node.tar "$0""#, &[image]).await?;
        self.inner("load --input node.tar").await?;
        Ok(fs::remove_file(self.sandbox.path("node.tar"))?)
    }

    async fn test(&self, image: &str) -> Result<()> {
        self.make(image).await?;
        let (before, line) =
            (self.inventory().await?, format!("e2e --workers 1 --cni routed --engine host --node-image {image}"));

        let mut e2e = self.nodeproof(&format!("{line} --keep --name in --output json"))?;
        e2e.env("DOCKER_HOST", format!("tcp://{ADDRESS}:2376"))
            .env("DOCKER_TLS_VERIFY", "1")
            .env("DOCKER_CERT_PATH", "certs");
        let run = finish(e2e.spawn()?, "").await?.run(0)?;
        assert_eq!((run.environment.engine, run.workers[0].released), (Some(EngineKind::Host), true));
        // Later commands find the engine with none of those variables.
        finish(self.nodeproof("check --cluster in --only api")?.spawn()?, "").await?.expect(0)?;
        finish(self.nodeproof("down --cluster in")?.spawn()?, "").await?.expect(0)?;
        assert_eq!(self.inventory().await?, before);

        let mut e2e = self.nodeproof(&format!("{line} --output json"))?.env("DOCKER_CONTEXT", "nested").spawn()?;
        await_line(e2e.stderr.as_mut(), "done   worker: boot").await?;
        docker(self.outer, &["kill", &self.name]).await?;
        let error = finish(e2e, "").await?.run(3)?.error.unwrap_or_default();
        assert!(error.contains("the Docker engine at context nested has gone away"), "{error}");
        self.start().await?;
        assert_ne!(self.inventory().await?, before);
        finish(self.nodeproof("down --all")?.spawn()?, "").await?.expect(0)?;
        assert_eq!(self.inventory().await?, before);
        Ok(())
    }
}

pub async fn tls_and_contexts_work_and_an_engine_that_goes_away_is_an_error() -> Result<()> {
    let healthy = healthy().await?;
    let outer = &healthy.cluster.engine;
    outer.network_namespace().ok_or(Skipped("the inner engine is made of the private one, which is not in use"))?;
    let nested = Nested { outer, name: name("dind"), sandbox: Sandbox::with_cache()? };
    let outcome = std::panic::AssertUnwindSafe(nested.test(healthy.image()?)).catch_unwind().await;
    outer.remove_container(&nested.name).await?;
    for kind in ["network", "image"] {
        docker(outer, &[kind, "rm", "--force", &nested.name]).await.context("cleaning up")?;
    }
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
