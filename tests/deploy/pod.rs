//! The container's entry point, under what Kubernetes' restricted profile leaves a pod.

use std::os::unix::fs::symlink;

use ambit_testkit::{KEY, Outcome, Server, has, is_root, refuse_as_docker_does, say, shell, skip};
use nix::sched::{CloneFlags, unshare};

use crate::managed::machine::OVERLAY;
use crate::telemetry::otlp::{collector, received};
use crate::{AMBIT, source, world};

const AS_THE_POD: [&str; 6] = [
    "--reuid=10001",
    "--regid=10001",
    "--clear-groups",
    "--bounding-set=-all",
    "--inh-caps=-all",
    "--no-new-privs",
];

#[test]
fn a_task_is_done_without_root_capabilities_or_user_namespaces_and_under_the_ceiling() {
    if !is_root() {
        return skip("imitating a pod needs root");
    }
    let (mut world, collector) = (world(), collector());
    let model = Server::replies([
        shell("echo done > task.txt; echo \"key=$MODEL_API_KEY\"; echo lost > ~/wide/file"),
        say("Done."),
    ]);
    let read = |name: &str| std::fs::read_to_string(source(name)).unwrap();
    // The kubelet shows a ConfigMap's keys as links through `..data`.
    let settings = world.root.join("etc/ambit");
    for name in ["ceiling.toml", "managed.toml"] {
        let text = read(&format!("deploy/{name}")).replace("https://models.example.com/v1", &model.url());
        world.write(
            settings.join("..now").join(name),
            text.replace("https://otel.example.com", &collector.origin()),
        );
        symlink(format!("..data/{name}"), settings.join(name)).unwrap();
    }
    symlink("..now", settings.join("..data")).unwrap();
    let policy =
        "version = 1\nextends = ['workspace']\nfs.write = ['~/wide']\nenv.pass = ['MODEL_API_KEY']\n";
    world.write(".ambit/policy.toml", policy).commit_all().write("../home/wide/file", "kept");
    world.write("../tasks/task-0", "The first task").write("../tasks/task-1", "The second task");
    let install = "mkdir ../bin && cp \"$1\" ../bin/ambit-propose && (ln \"$0\" ../bin/ || cp \"$0\" ../bin/)
        chown -R 10001:10001 ../home ../outside . && chmod 755 ..";
    Outcome::of(world.command("sh").args(["-ec", install, AMBIT]).arg(source("deploy/propose.sh"))).success();
    world.set_env("PATH", format!("{}/bin:/usr/bin:/bin", world.root.display()));
    world.set_env("REPOSITORY", world.workspace.clone());
    world.set_env("TASKS", world.root.join("tasks"));
    world
        .set_env("OUT", world.outside.clone())
        .set_env("JOB_COMPLETION_INDEX", "1")
        .set_env("MODEL_API_KEY", KEY);

    let manifest = read("deploy/job.yaml");
    let arguments = manifest.lines().find_map(|line| line.trim().strip_prefix("args: ")).unwrap();
    let arguments = arguments.split([' ', ',', '"', '[', ']']).filter(|word| !word.is_empty());
    let mounts = format!(
        "mount --make-rprivate /; {OVERLAY}; mount --bind \"$1\" \"$1\"; mount -t tmpfs tmpfs /tmp; mount -o remount,bind,ro /"
    );
    // A mount namespace and a seccomp filter bind the thread that sets them up, and its children.
    let pod = || {
        unshare(CloneFlags::CLONE_NEWNS).unwrap();
        Outcome::of(world.command("sh").args(["-ec", &mounts]).arg(world.root.join("etc")).arg(&world.root))
            .success();
        refuse_as_docker_does();
        let better = Outcome::of(world.command("setpriv").args(AS_THE_POD).args([
            "ambit",
            "run",
            "--tier",
            "namespaces",
            "true",
        ]));
        has(&better.exits(125).stderr, "the namespaces tier does not work here");
        Outcome::of(world.command("setpriv").args(AS_THE_POD).arg("ambit-propose").args(arguments)).success();
    };
    std::thread::scope(|scope| scope.spawn(pod).join().unwrap());

    has(model.last().messages("user").last().unwrap(), "The second task");
    has(&model.last().last_output(), "key=\n");
    assert_eq!(world.read("../home/wide/file"), "kept");
    let fetch = "git config --global safe.directory '*'; git fetch -q ../outside/1/change.bundle && git show FETCH_HEAD:task.txt";
    assert_eq!(world.sh(fetch).success().stdout, "done\n");
    let refused =
        received(&collector, "/v1/logs").into_iter().filter(|record| record["ambit.decision"] == "deny");
    let mut refused = refused.filter(|record| record["ambit.access"] == "write");
    assert!(refused.any(
        |record| record["ambit.uid"] == 10001 && record["ambit.target"].to_string().contains("wide/file")
    ));
}
