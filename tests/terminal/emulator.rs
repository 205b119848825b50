//! A pseudo-terminal with an emulator behind it.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZero;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use ambit_sandbox::resize_terminal;
use ambit_testkit::World;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::signal::{Signal, kill};
use nix::sys::termios::{Termios, tcgetattr};
use nix::unistd::Pid;

use crate::AMBIT;

pub const ESC: &str = "\x1b";
pub const CTRL_C: &str = "\x03";
pub const UP: &str = "\x1b[A";
pub const DOWN: &str = "\x1b[B";

const ROWS: u16 = 30;
/// Only a hang takes this long, even on a loaded machine.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Terminal {
    /// Every byte that the program has written.
    pub bytes: Vec<u8>,
    pub emulator: vt100::Parser,
    master: Option<File>,
    slave: File,
    found: Termios,
    child: Child,
}

fn size(cells: u16) -> NonZero<u16> {
    NonZero::new(cells).unwrap()
}

impl Terminal {
    /// Starts ambit in a window of 100 columns, and waits until it has started.
    pub fn open(world: &World, arguments: &[&str]) -> Self {
        let mut terminal = Self::start(world, arguments, 100, "");
        terminal.until("context ");
        terminal
    }

    /// Starts ambit with `typed` already waiting for it.
    pub fn start(world: &World, arguments: &[&str], columns: u16, typed: &str) -> Self {
        Self::of(world.command("setsid").args(["--ctty", AMBIT]).args(arguments), columns, typed)
    }

    pub fn of(command: &mut Command, columns: u16, typed: &str) -> Self {
        let master =
            posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let mut options = File::options();
        options.read(true).write(true).custom_flags(OFlag::O_NOCTTY.bits());
        let slave = options.open(ptsname_r(&master).unwrap()).unwrap();
        let mut master = File::from(OwnedFd::from(master));
        resize_terminal(&master, (ROWS, columns)).unwrap();
        master.write_all(typed.as_bytes()).unwrap();
        let found = tcgetattr(&slave).unwrap();
        let [stdin, stdout, stderr] = [(); 3].map(|()| slave.try_clone().unwrap());
        let child = command.stdin(stdin).stdout(stdout).stderr(stderr).spawn().unwrap();
        let emulator = vt100::Parser::new(size(ROWS), size(columns), 10_000);
        Self { bytes: Vec::new(), emulator, master: Some(master), slave, found, child }
    }

    /// Takes in what the program has written, and says whether there was anything.
    fn read(&mut self, milliseconds: u8) -> bool {
        let Some(master) = &mut self.master else { return false };
        poll(&mut [PollFd::new(master.as_fd(), PollFlags::POLLIN)], milliseconds).unwrap();
        let from = self.bytes.len();
        // It ends with "would block".
        let _ = master.read_to_end(&mut self.bytes);
        self.emulator.process(&self.bytes[from..]);
        self.bytes.len() > from
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        let mut rest = keys.as_bytes();
        self.wait("the keys are taken", |terminal| {
            while let Ok(written @ 1..) = terminal.master.as_ref().unwrap().write(rest) {
                rest = &rest[written..];
            }
            rest.is_empty()
        })
    }

    /// Types a line, and Enter.
    pub fn send(&mut self, line: &str) -> &mut Self {
        self.press(&format!("{line}\r"))
    }

    pub fn paste(&mut self, text: &str) -> &mut Self {
        self.press(&format!("\x1b[200~{text}\x1b[201~"))
    }

    /// Waits until the question with this title listens, and presses `keys`.
    #[track_caller]
    pub fn answer(&mut self, title: &str, keys: &str) -> &mut Self {
        self.until(title).until("Press a number").press(keys)
    }

    #[track_caller]
    pub fn wait(&mut self, what: &str, mut condition: impl FnMut(&mut Self) -> bool) -> &mut Self {
        let start = Instant::now();
        while !condition(self) {
            assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}:\n{}", self.text());
            self.read(5);
        }
        self
    }

    /// Waits until the window shows `text`.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> &mut Self {
        self.wait(&format!("the screen shows {text:?}"), |terminal| terminal.shows(text))
    }

    /// Waits until the window shows `text`, and ambit has nothing more to do.
    #[track_caller]
    pub fn done(&mut self, text: &str) -> &mut Self {
        self.wait(&format!("it is idle and shows {text:?}"), |terminal| {
            let is_whole = terminal.bytes.ends_with(b"\x1b[?2026l");
            is_whole
                && terminal.shows(text)
                && terminal.shows("context ")
                && !terminal.shows("Esc interrupts")
        })
    }

    pub fn shows(&self, text: &str) -> bool {
        self.emulator.screen().contents().contains(text)
    }

    /// The scrollback and the window, row by row.
    pub fn text(&mut self) -> String {
        let (screen, mut rows) = (self.emulator.screen_mut(), Vec::new());
        for back in (1..=screen.scrollback_len()).rev() {
            screen.set_scrollback(back);
            rows.extend(screen.rows(0, screen.size().1.get()).next());
        }
        screen.set_scrollback(0);
        rows.extend(screen.rows(0, screen.size().1.get()));
        rows.iter().map(|row| format!("{}\n", row.trim_end())).collect()
    }

    /// Asserts that the scrollback and the window hold each of `texts` once, in this order.
    #[track_caller]
    pub fn holds(&mut self, texts: &[&str]) -> &mut Self {
        let all = self.text();
        let places = texts.iter().map(|text| {
            assert_eq!(all.matches(text).count(), 1, "{text:?} should be here once:\n{all}");
            all.find(text)
        });
        assert!(places.is_sorted(), "{texts:?} should be in this order:\n{all}");
        self
    }

    /// The colour of the first cell of `text`, which must be in the window.
    pub fn color_of(&self, text: &str) -> vt100::Color {
        let screen = self.emulator.screen();
        let mut rows = screen.rows(0, screen.size().1.get()).enumerate();
        let (row, column) =
            rows.find_map(|(at, row)| Some((at, row[..row.find(text)?].chars().count()))).unwrap();
        screen.cell(row as u16, column as u16).unwrap().fgcolor()
    }

    pub fn wrote(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.bytes).contains(text)
    }

    pub fn resize(&mut self, columns: u16) -> &mut Self {
        self.emulator.set_size(size(ROWS), size(columns));
        resize_terminal(&self.slave, (ROWS, columns)).unwrap();
        self
    }

    pub fn signal(&mut self, signal: Signal) -> &mut Self {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
        self
    }

    /// Closes the window.
    pub fn hang_up(&mut self) -> &mut Self {
        self.master = None;
        self
    }

    pub fn is_as_found(&self) -> bool {
        let screen = self.emulator.screen();
        tcgetattr(&self.slave).unwrap() == self.found && !screen.hide_cursor() && !screen.bracketed_paste()
    }

    /// Waits for the end, and asserts the exit code and that the terminal is as it was found.
    #[track_caller]
    pub fn exits(&mut self, code: i32) -> &mut Self {
        self.wait("it exits", |terminal| terminal.child.try_wait().unwrap().is_some());
        while self.read(20) {}
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{}", self.text());
        assert!(self.master.is_none() || self.is_as_found());
        assert!(!self.wrote("\x1b[?1049h"), "it used the alternate screen");
        self
    }

    #[track_caller]
    pub fn quit(&mut self) -> &mut Self {
        self.send("/quit").exits(0)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
