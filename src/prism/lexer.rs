//! The tokens of models and properties. Keywords are words: the parser knows them by their place.

use logos::Logos;

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\n\f\u{a0}\u{feff}]+")]
#[logos(skip(r"//[^\r\n]*", allow_greedy = true))]
pub(super) enum Token {
    #[regex(r"[A-Za-z_][A-Za-z0-9_]*")]
    Word,
    #[regex(r"[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?")]
    Number,
    #[regex(r#""[^"\r\n]*""#)]
    Quoted,
    #[regex(r"<=>|=>|->|<=|>=|!=|\.\.|[-+*/^=<>!&|?:;,'()\[\]{}]")]
    Symbol,
    End,
}
