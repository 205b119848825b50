//! Adds to a grant what a person has approved.

use std::sync::Arc;

use ambit_host::real;
use ambit_policy::{Access, Grant, as_secret};

use crate::secrets::HiddenFiles;
use crate::widening::Widening;

/// `grant` with these accesses, or the same `Arc` if they add nothing.
pub(crate) fn widen(hidden: &HiddenFiles, grant: &Arc<Grant>, widenings: &[Widening]) -> Arc<Grant> {
    let mut wider = Arc::clone(grant);
    for widening in widenings {
        if let Some(path) = widening.path().filter(|path| {
            hidden.contains(path) && !wider.check(Access::Write(&as_secret(path))).is_allowed()
        }) {
            Arc::make_mut(&mut wider).add_secret(path);
        }
        // A path that has become a link since it was approved is no longer what the person saw.
        if !wider.check(widening.access()).is_allowed()
            && widening.path().is_none_or(|path| real(path) == path)
        {
            widening.apply(Arc::make_mut(&mut wider));
        }
    }
    wider
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};

    use ambit_policy::{Policy, Variables};

    use super::*;

    #[test]
    fn no_approval_uncovers_a_secrets_file() {
        let file = PathBuf::from("/nowhere/token");
        for (line, is_lifted) in [
            ("fs.deny = '/nowhere/token'", true),
            ("net.http = { host = 'a', secret.file = '/nowhere/token' }", false),
        ] {
            let policy = Policy::parse("p", line).unwrap().bind(&Variables::default()).unwrap();
            let wider = widen(
                &HiddenFiles::default(),
                policy.base(),
                &[Widening::Read(file.clone()), Widening::Write(file.clone())],
            );
            assert_eq!(wider.check(Access::Read(&file)).is_allowed(), is_lifted);
        }
    }

    fn widened(ceiling: Option<&str>, widenings: &[Widening]) -> Arc<Grant> {
        let parse = |text: &str| Policy::parse("p.toml", &format!("version = 1\n{text}")).unwrap();
        let policy = parse(
            r#"fs.write = ["/none/work"]
               fs.deny = ["/none/work/.env", "/none/home/.ssh"]
               fs.deny_write = ["/none/work/hooks"]"#,
        );
        let policy = ceiling.into_iter().fold(policy, |policy, text| policy.within(parse(text)));
        widen(&HiddenFiles::default(), policy.bind(&Variables::default()).unwrap().base(), widenings)
    }

    /// Whether the path can be read, and written.
    fn rights(grant: &Grant, path: &str) -> (bool, bool) {
        let path = Path::new(path);
        (grant.check(Access::Read(path)).is_allowed(), grant.check(Access::Write(path)).is_allowed())
    }

    #[test]
    fn reading_a_denied_file_does_not_make_it_writable() {
        let (read, write) =
            (Widening::Read("/none/work/.env".into()), Widening::Write("/none/work/.env".into()));
        assert_eq!(rights(&widened(None, &[]), "/none/work/.env"), (false, false));
        assert_eq!(rights(&widened(None, std::slice::from_ref(&read)), "/none/work/.env"), (true, false));
        for both in [[read.clone(), write.clone()], [write, read]] {
            assert_eq!(rights(&widened(None, &both), "/none/work/.env"), (true, true));
        }
    }

    #[test]
    fn a_folder_comes_without_what_is_denied_in_it() {
        let grant = widened(None, &[Widening::Write("/none".into())]);
        assert_eq!(rights(&grant, "/none/home/note"), (true, true));
        assert_eq!(rights(&grant, "/none/home/.ssh/key"), (false, false));
        assert_eq!(rights(&grant, "/none/work/hooks/commit"), (true, false));
    }

    #[test]
    fn nothing_outside_the_target_changes_and_a_read_lets_nothing_be_written() {
        let paths =
            ["home", "home/.ssh", "home/.ssh/key", "home/a*", "home/ab", "work", "work/.env", "work/hooks/a"]
                .map(|path| format!("/none/{path}"));
        let before = widened(None, &[]);
        for (target, probe) in paths.iter().flat_map(|target| paths.iter().map(move |probe| (target, probe)))
        {
            let [read, write] = [Widening::Read, Widening::Write]
                .map(|kind| rights(&widened(None, &[kind(target.into())]), probe));
            let was = rights(&before, probe);
            assert_eq!(read.1, was.1, "{target} {probe}");
            if target == probe {
                assert!(read.0 && write == (true, true), "{target}");
            } else if !Path::new(probe).starts_with(target) {
                assert_eq!([read, write], [was, was], "{target} {probe}");
            }
        }
    }

    #[test]
    fn one_port_of_one_host_and_never_above_a_ceiling() {
        let wanted = [Widening::Connect("a.example.com".into(), 443), Widening::Read("/none/note".into())];
        let grant = widened(None, &wanted);
        assert!(wanted.iter().all(|widening| grant.check(widening.access()).is_allowed()));
        for other in [
            Access::Connect("a.example.com", 80),
            Access::Connect("b.a.example.com", 443),
            Access::ConnectPrivate("a.example.com", 443),
        ] {
            assert!(!grant.check(other).is_allowed(), "{other:?}");
        }
        let capped = widened(Some(r#"fs.write = ["/none/work"]"#), &wanted);
        assert!(wanted.iter().all(|widening| !capped.check(widening.access()).is_allowed()));
    }
}
