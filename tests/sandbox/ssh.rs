//! The user's keys sign and log in as far as they are granted, through real OpenSSH programs.

use ambit_testkit::{Daemon, Sshd};

use super::harness::{Case, at_the_extremes, each_tier};
use super::reason::Reason::{self, Says};

/// What OpenSSH prints when the filter has refused a request.
const FILTERED: Reason = Says("agent refused operation");

/// A name that only ambit resolves, to loopback.
const HOST: &str = "git.localhost";

/// Gives the case's user a key, an agent that holds it, and signed commits.
fn with_agent(case: &mut Case) -> Daemon {
    let socket = case.root.join("agent");
    let agent = Daemon::ssh_agent(case.as_user("ssh-agent"), &socket);
    case.set_env("SSH_AUTH_SOCK", socket);
    case.prepare(
        "ssh-keygen -qN '' -t ed25519 -f ~/.ssh/key; ssh-add -q ~/.ssh/key; cp ~/.ssh/key.pub .
        echo \"test@example.com $(cat key.pub)\" > ~/signers; git config --global gpg.ssh.allowedSignersFile ~/signers
        git config --global gpg.format ssh; git config --global user.signingKey '~/.ssh/key'",
    );
    agent
}

/// The user knows these servers, by hashed names, and they know the user.
fn introduce(case: &Case, servers: &[&Sshd]) {
    servers.iter().for_each(|server| server.authorize(&case.read("key.pub")));
    case.write(
        case.home.join(".ssh/known_hosts"),
        servers.iter().map(|server| server.known_as(HOST)).collect::<String>(),
    );
    case.hand_over(&case.home);
    case.prepare("ssh-keygen -Hf ~/.ssh/known_hosts");
}

fn login(server: &Sshd) -> String {
    format!("ssh -p {} {}@{HOST}", server.port, server.user)
}

/// A client that takes any server for the right one.
fn careless_login(server: &Sshd) -> String {
    let options = "-F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o BatchMode=yes -i key.pub -o IdentitiesOnly=yes";
    format!("ssh {options} -p {} {}@127.0.0.1 true", server.port, server.user)
}

const SIGN: &str = "git commit -qS --allow-empty -m signed";

#[test]
fn a_grant_to_sign_commits_gives_nothing_else() {
    let server = Sshd::start("ed25519", "");
    at_the_extremes(|mut case| {
        let _agent = with_agent(&mut case);
        introduce(&case, &[&server]);
        case.refuses_as(&[Says("Couldn't load public key")], &[SIGN]);
        case.refuses(&["SSH_AUTH_SOCK=../agent ssh-add -l"]);

        case.policy(&format!("ssh.sign = [\"git\"]\nnet.allow = [\"localhost:{}\"]", server.port));
        assert_eq!(case.confined(SIGN).success().stderr, "");
        case.prepare("git verify-commit HEAD; printf '#!/bin/sh\\necho word' > ask; chmod +x ask");
        let others = [
            "echo | ssh-keygen -Y sign -n file -f key.pub",
            &careless_login(&server),
            // A key that was there before the run would be masked, and so would never reach the agent.
            "key=$(mktemp -dp .)/key; ssh-keygen -qN '' -t ed25519 -f $key && ssh-add $key",
            "ssh-add -d key.pub",
            "ssh-add -D",
            "SSH_ASKPASS=./ask SSH_ASKPASS_REQUIRE=force ssh-add -x",
        ];
        case.refuses_as(&[FILTERED, Says("Failed to remove all identities")], &others);
        let around = ["cat ~/.ssh/key", "SSH_AUTH_SOCK=../agent ssh-add -l"];
        case.refuses(&around);
        case.prepare(&around.join("\n"));
        assert_eq!(case.prepare("ssh-add -L"), case.read("key.pub"));
        case.prepare(&others.join("\n"));
    });
}

#[test]
fn a_grant_to_log_in_reaches_its_host_alone() {
    let [granted, other] = [(); 2].map(|()| Sshd::start("ed25519", ""));
    at_the_extremes(|mut case| {
        let _agent = with_agent(&mut case);
        introduce(&case, &[&granted, &other]);
        case.policy(&format!(
            "ssh.login = [\"{HOST}:{}\"]\nnet.allow = [\"localhost:{}\"]",
            granted.port, other.port
        ));
        let outcome = case.confined(&format!("{} echo in", login(&granted))).success();
        assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("in\n", ""));

        let others = [&careless_login(&other), "echo | ssh-keygen -Y sign -n git -f key.pub"];
        case.refuses_as(&[FILTERED], &[others[0], others[1], &format!("{} -A ssh-add -l", login(&granted))]);
        case.prepare(&others.join("\n"));
    });
}

#[test]
fn each_kind_of_host_key_is_verified() {
    let rsa =
        ["256", "512"].map(|bits| Sshd::start("rsa -b 2048", &format!("HostKeyAlgorithms rsa-sha2-{bits}")));
    let curves = ["256", "384"].map(|bits| Sshd::start(&format!("ecdsa -b {bits}"), ""));
    let certified = Sshd::start("ed25519", "HostCertificate host-cert.pub");
    let authority = certified.sh(&format!(
        "ssh-keygen -qN '' -t ed25519 -f ca; ssh-keygen -qhs ca -I id -n {HOST} host.pub; cat ca.pub"
    ));
    each_tier(|mut case| {
        let _agent = with_agent(&mut case);
        let mut servers: Vec<&Sshd> = rsa.iter().chain(&curves).collect();
        introduce(&case, &servers);
        certified.authorize(&case.read("key.pub"));
        case.prepare(&format!("echo '@cert-authority *.localhost {authority}' >> ~/.ssh/known_hosts"));
        servers.push(&certified);
        let hosts: Vec<String> = servers.iter().map(|server| format!("{HOST}:{}", server.port)).collect();
        case.policy(&format!("ssh.login = {hosts:?}"));
        case.works(&servers.iter().map(|server| login(server) + " true\n").collect::<String>());
    });
}

#[test]
fn a_rules_keys_reach_only_its_command() {
    each_tier(|mut case| {
        let _agent = with_agent(&mut case);
        // The hook runs with the grant, and holds it until another process has tried its socket.
        case.prepare(
            "echo 'ssh-add -l > /dev/null || exit; echo $SSH_AUTH_SOCK > name; mv name socket; until [ -e tried ]; do sleep .01; done' > .git/hooks/pre-commit
            chmod +x .git/hooks/pre-commit",
        );
        case.policy("[[rule]]\ncommand = [\"git commit\"]\nssh.sign = [\"git\"]");
        let other = "until [ -e socket ]; do sleep .01; done; SSH_AUTH_SOCK=$(cat socket) ssh-add -l || echo kept out; touch tried";
        assert_eq!(case.works(&format!("({other}) & {SIGN}; wait")), "kept out\n");
        case.prepare("git verify-commit HEAD");
    });
}

#[test]
fn what_is_missing_is_named() {
    let server = Sshd::start("ed25519", "");
    each_tier(|mut case| {
        let agent = with_agent(&mut case);
        let said = case.confined(SIGN).stderr;
        assert!(said.contains("add: ssh.sign = [\"git\"]"), "{said}");
        let said = case.confined(&login(&server)).stderr;
        assert!(said.contains("add: ssh.login = [\"git.localhost:22\"]"), "{said}");

        case.policy(&format!("ssh.login = [\"{HOST}:{}\"]", server.port));
        let said = case
            .confined(&format!("{} true; echo | ssh-keygen -Y sign -n git -f key.pub", login(&server)))
            .stderr;
        assert!(
            said.contains("known_hosts has no key for it") && said.contains("add: ssh.sign = [\"git\"]"),
            "{said}"
        );
        case.prepare("ssh-add -qD");
        let said = case.confined("ssh-add -l").exits(1).stderr;
        assert!(said.contains("your SSH agent holds no key"), "{said}");
        drop(agent);
        let said = case.confined("ssh-add -l").exits(1).stderr;
        assert!(said.contains("your agent, which cannot be reached"), "{said}");
    });
}

#[test]
fn a_commit_that_misses_its_rule_is_told_of_the_rule() {
    each_tier(|mut case| {
        let _agent = with_agent(&mut case);
        case.policy("[[rule]]\ncommand = [\"git commit\"]\nssh.sign = [\"git\"]");
        case.works(SIGN);
        let said = case.confined(&SIGN.replace("git", "git -C .")).exits(128).stderr;
        assert!(
            said.contains("only the commands of the rule at") && !said.contains("add: ssh.sign"),
            "{said}"
        );
    });
}
