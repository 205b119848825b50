//! A write through a hard link stays in the folder that is granted.

use super::harness::{Case, at_the_extremes};

#[test]
fn a_write_through_a_hard_link_changes_no_name_outside_its_folder() {
    let ways = [
        "echo new >> $f",
        "echo new > $f",
        "echo new | dd of=$f conv=nocreat,notrunc status=none",
        "python3 -c 'import sys; open(sys.argv[1], \"r+\").write(\"new\")' $f",
        "python3 -c 'import os, sys; os.truncate(sys.argv[1], 1)' $f",
        "ln $f twin; ln -s twin link; echo new >> link; cat twin > $f; rm twin link",
        "chmod 600 $f",
        "python3 -c 'import os, sys; os.fchmod(os.open(sys.argv[1], os.O_RDONLY), 0o777)' $f",
    ];
    let script: String = ways
        .iter()
        .enumerate()
        .map(|(n, way)| format!("f=modules/{n}; {way}; stat -c %a $f; cat $f\n"))
        .collect();
    let script = format!(
        "{script} echo new >> one; cat deep/two; ln one three; echo more >> three; cat one; ls -A modules"
    );
    let set_up = "mkdir modules deep; for n in {0..7}; do echo old > ../outside/$n; chmod 750 ../outside/$n; ln ../outside/$n modules; done
        echo old > one; ln one deep/two";
    let control = Case::new(super::harness::setups()[0]);
    let wanted = control.prepare(&format!("{set_up}; {}", script.replace("cat twin > $f; ", "")));
    assert_eq!(control.prepare("grep -lx old ../outside/[1-4] | wc -l"), "0\n");
    at_the_extremes(|case| {
        case.prepare(set_up);
        assert_eq!(case.works(&script), wanted);
        assert_eq!(case.prepare("cat ../outside/[0-7]"), "old\n".repeat(8));
        assert_eq!(case.prepare("stat -c %a ../outside/[0-7]"), "750\n".repeat(8));
    });
}
