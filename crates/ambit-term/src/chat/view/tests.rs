use std::cell::RefCell;

use ambit_protocol::{Answer, Question};
use proptest::prelude::*;

use super::*;
use crate::render::Viewport;
use crate::render::line::tests::{awkward, seeded};

const LOOK: Viewport = Viewport { columns: 40, rows: 12, color: false };

#[derive(Default)]
struct Recorder(RefCell<Vec<Request>>);

impl Backend for Recorder {
    fn request(&self, request: Request) {
        self.0.borrow_mut().push(request);
    }

    fn history(&self) -> Vec<String> {
        vec!["from before".into()]
    }

    fn edit(&self, text: &str) -> Result<String, String> {
        Ok(text.into())
    }
}

fn press(view: &mut ChatView<'_>, keys: &str) {
    keys.chars().for_each(|c| view.key(if c == '\r' { Key::Enter } else { Key::Char(c) }));
}

fn pause(view: &mut ChatView<'_>, time: Duration) {
    let now = Instant::now();
    view.drawn(now);
    view.quiet_until(now + time);
}

#[test]
fn a_question_listens_only_after_a_pause_and_the_prompt_keeps_what_was_typed() {
    let backend = Recorder::default();
    let mut transcript = Transcript::new(LOOK, true);
    let mut view = ChatView::new(&mut transcript, &backend);
    view.update(Update::Approve(1, Question::default()), Instant::now());
    view.quiet_until(Instant::now() + 9 * QUIET);
    for keys in ["1", "\r", "y"] {
        press(&mut view, keys);
        pause(&mut view, QUIET / 2);
    }
    // With a draft, neither Enter nor a letter answers, however long the pause.
    for keys in ["\r", "y", "2"] {
        assert_eq!(backend.0.take(), []);
        pause(&mut view, QUIET);
        press(&mut view, keys);
    }
    assert_eq!(backend.0.take(), [Request::Decide(1, Answer::Thread)]);
    assert_eq!(view.composer.editor.text(), "1yy");
}

#[test]
fn history_comes_back_to_the_draft() {
    let backend = Recorder::default();
    let mut transcript = Transcript::new(LOOK, true);
    let mut view = ChatView::new(&mut transcript, &backend);
    press(&mut view, "one\r/diff\rdraft");
    let mut after = |key| {
        view.key(key);
        view.composer.editor.text().to_owned()
    };
    assert_eq!([const { Key::Up }; 4].map(&mut after), ["/diff", "one", "from before", "from before"]);
    assert_eq!([const { Key::Down }; 3].map(&mut after), ["one", "/diff", "draft"]);
}

#[test]
fn a_long_paste_is_one_label_and_is_sent_whole() {
    let backend = Recorder::default();
    let mut transcript = Transcript::new(LOOK, true);
    let mut view = ChatView::new(&mut transcript, &backend);
    let paste = "[Paste 1: 20 lines]\n".repeat(20);
    for key in
        [Key::Paste(paste.clone()), Key::Backspace, Key::Paste(paste.clone()), Key::Char('?'), Key::Enter]
    {
        view.key(key);
    }
    let message = Message { shown: "[Paste 2: 20 lines]?".into(), text: paste + "?" };
    assert_eq!(backend.0.take(), [Request::Say(message)]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_key_answers_without_a_pause(keys in "[1-4yn\r ]{0,12}") {
        let backend = Recorder::default();
        let mut transcript = Transcript::new(LOOK, true);
        let mut view = ChatView::new(&mut transcript, &backend);
        view.update(Update::Approve(1, Question::default()), Instant::now());
        pause(&mut view, QUIET / 2);
        press(&mut view, &keys);
        prop_assert_eq!(backend.0.take(), []);
    }

    #[test]
    fn every_row_fits_any_window(text in awkward(), columns in 4..60usize, rows in 1..20usize, kind in 0..6) {
        let (backend, now) = (Recorder::default(), Instant::now());
        let mut transcript = Transcript::new(Viewport { columns, rows, color: true }, true);
        let mut view = ChatView::new(&mut transcript, &backend);
        view.key(Key::Paste(text.clone()));
        view.update(Update::Busy(text.clone()), now);
        view.update(match kind {
            0 => Update::Text(text),
            1 => Update::Reasoning(text),
            2 => Update::Output(text),
            3 => Update::Ask(1, Menu::list(&text, vec![(text.clone(), text.clone())])),
            4 => Update::Approve(1, Question { reason: Some(text), ..Question::default() }),
            _ => Update::Status(Status { model: text, ..Status::default() }),
        }, now);
        view.transcript.settle();
        for row in view.frame(now).rows {
            prop_assert!(row.width() <= columns && !row.paint(false).contains(char::is_control), "{row:?}");
        }
    }
}
