//! Reads a statement word by word, and hands queries and DML to `sqlparser`, which lacks most of Snowflake's DDL.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use sqlparser::ast::{Expr, Ident, ObjectName, Query, Statement};
use sqlparser::dialect::SnowflakeDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use crate::sql_error::{Result, SqlError};
use crate::value::Ty;

/// `sqlparser` wants `AT(...)` after `CHANGES(...)`. Where there is none, it gets one with this argument.
pub(crate) const NO_TIME_BOUND: &str = "EMULATOR_NO_TIME_BOUND";

const MAX_STATEMENT_BYTES: usize = 1 << 20;
const MAX_NAME_CHARS: usize = 255;
const RESERVED: &str = "ALL ALTER AND ANY AS BETWEEN BY CHECK COLUMN CONNECT CREATE CURRENT DELETE DISTINCT DROP ELSE \
    EXISTS FOLLOWING FOR FROM GRANT GROUP HAVING ILIKE IN INCREMENT INSERT INTERSECT INTO IS LIKE MINUS NOT NULL OF ON \
    OR ORDER QUALIFY REGEXP REVOKE RLIKE ROW ROWS SAMPLE SELECT SET SOME START TABLE TABLESAMPLE THEN TO TRIGGER UNION \
    UNIQUE UPDATE VALUES WHENEVER WHERE WITH";

pub(crate) struct Cursor<'a> {
    pub text: &'a str,
    parser: Parser<'static>,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        let mut source = tokenize(text)?.into_iter().peekable();
        let (mut tokens, mut placeholders) = (Vec::<TokenWithSpan>::with_capacity(source.len()), 0);
        while let Some(mut token) = source.next() {
            if matches!(&token.token, Token::Placeholder(mark) if mark == "?") {
                placeholders += 1;
                token.token = Token::Placeholder(format!("?{placeholders}"));
            }
            // `sqlparser` would read `INSERT INTO LOCAL.PUBLIC.T` as Hive's `INSERT INTO LOCAL DIRECTORY`.
            if let Token::Word(word) = &mut token.token
                && word.keyword != Keyword::NoKeyword
                && source.peek().is_some_and(|next| next.token == Token::Period)
                && !is_reserved(&word.value.to_uppercase())
            {
                word.keyword = Keyword::NoKeyword;
            }
            let closes = token.token == Token::RParen;
            tokens.push(token);
            // `CHANGES()` or `CHANGES(INFORMATION => kind)`.
            let opens_at = |back: usize| {
                let from = tokens.len().checked_sub(back);
                from.is_some_and(|at| {
                    is_word(&tokens[at].token, "CHANGES") && tokens[at + 1].token == Token::LParen
                })
            };
            let bounded = |next: &TokenWithSpan| is_word(&next.token, "AT") || is_word(&next.token, "BEFORE");
            if closes
                && (opens_at(3) || opens_at(6) && tokens[tokens.len() - 3].token == Token::RArrow)
                && !source.peek().is_some_and(bounded)
            {
                tokens.extend(tokenize(&format!("AT({NO_TIME_BOUND} => 0)"))?);
            }
        }
        let parser =
            Parser::new(&SnowflakeDialect).with_recursion_limit(200).with_tokens_with_locations(tokens);
        Ok(Cursor { text, parser })
    }

    /// The statements of a script, without the semicolons.
    pub fn split(script: &str) -> Result<Vec<&str>> {
        if !script.contains(';') && script.starts_with(char::is_alphabetic) {
            return Ok(vec![script.trim_end()]);
        }
        let tokens = tokenize(script)?;
        let statements = tokens.split(|token| token.token == Token::SemiColon);
        let bounds =
            statements.filter_map(|tokens| Some((tokens.first()?.span.start, tokens.last()?.span.end)));
        Ok(bounds.map(|(start, end)| &script[offset(script, start)..offset(script, end)]).collect())
    }

    /// The parts of a dotted name that fills `text`.
    pub fn name_in(text: &str) -> Result<Vec<String>> {
        let mut cursor = Cursor::new(text)?;
        cursor.name().and_then(|name| cursor.end().map(|()| name))
    }

    pub fn peek(&self) -> &Token {
        &self.parser.peek_token_ref().token
    }

    /// Whether these keywords, separated by spaces, come next.
    pub fn sees(&self, words: &str) -> bool {
        words
            .split(' ')
            .enumerate()
            .all(|(ahead, word)| is_word(&self.parser.peek_nth_token_ref(ahead).token, word))
    }

    pub fn sees_assignment(&self) -> bool {
        self.parser.peek_nth_token_ref(1).token == Token::Eq
    }

    pub fn eat(&mut self, words: &str) -> bool {
        let found = self.sees(words);
        words.split(' ').filter(|_| found).for_each(|_| self.parser.advance_token());
        found
    }

    pub fn eat_one_of<'w>(&mut self, choices: &[&'w str]) -> Option<&'w str> {
        choices.iter().copied().find(|words| self.eat(words))
    }

    pub fn eat_token(&mut self, token: Token) -> bool {
        self.parser.consume_token(&token)
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.eat(words) { Ok(()) } else { Err(self.unexpected(words)) }
    }

    pub fn expect_one_of<'w>(&mut self, choices: &[&'w str], wanted: &str) -> Result<&'w str> {
        self.eat_one_of(choices).ok_or_else(|| self.unexpected(wanted))
    }

    pub fn expect_token(&mut self, token: Token) -> Result<()> {
        Ok(self.parser.expect_token(&token).map(drop)?)
    }

    pub fn at_end(&self) -> bool {
        *self.peek() == Token::EOF
    }

    pub fn end(&self) -> Result<()> {
        if self.at_end() { Ok(()) } else { Err(self.unexpected("the end of the statement")) }
    }

    pub fn unexpected(&self, wanted: &str) -> SqlError {
        let found = self.parser.peek_token_ref();
        SqlError::syntax(format_args!(
            "the emulator expected {wanted} and found '{}'{}",
            found.token, found.span.start
        ))
    }

    /// A keyword, in upper case.
    pub fn word(&mut self) -> Result<String> {
        match self.peek() {
            Token::Word(word) if word.quote_style.is_none() => {
                Ok(self.parser.next_token().to_string().to_uppercase())
            }
            _ => Err(self.unexpected("a keyword")),
        }
    }

    pub fn identifier(&mut self) -> Result<String> {
        match self.peek() {
            Token::Word(_) => checked_name(&self.parser.parse_identifier()?),
            _ => Err(self.unexpected("a name")),
        }
    }

    pub fn name(&mut self) -> Result<Vec<String>> {
        self.separated(Token::Period, Self::identifier)
    }

    pub fn string(&mut self) -> Result<String> {
        let text = match self.peek() {
            Token::SingleQuotedString(text) => text.clone(),
            Token::DollarQuotedString(text) => text.value.clone(),
            _ => return Err(self.unexpected("a string")),
        };
        self.parser.advance_token();
        Ok(text)
    }

    /// What follows the `=` of a property: a string, a number, or a name or keyword.
    pub fn property_value(&mut self) -> Result<String> {
        match self.peek() {
            Token::Number(..) => Ok(self.parser.next_token().to_string()),
            Token::Word(_) => self.identifier(),
            _ => self.string(),
        }
    }

    pub fn data_type(&mut self) -> Result<Ty> {
        Ty::parse(&self.type_name()?)
    }

    pub fn type_name(&mut self) -> Result<String> {
        Ok(self.parser.parse_data_type()?.to_string())
    }

    pub fn separated<T>(
        &mut self,
        separator: Token,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.parser.consume_token(&separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn parenthesized<T>(&mut self, inside: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect_token(Token::LParen)?;
        let value = inside(self)?;
        self.expect_token(Token::RParen).map(|()| value)
    }

    /// `(<item>, ...)`.
    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parenthesized(|cursor| cursor.separated(Token::Comma, item))
    }

    /// `(<keyword> => <expression>)`.
    pub fn named_argument(&mut self) -> Result<(String, Expr)> {
        self.parenthesized(|cursor| {
            let name = cursor.word()?;
            cursor.expect_token(Token::RArrow)?;
            Ok((name, cursor.expr()?))
        })
    }

    pub fn expr(&mut self) -> Result<Expr> {
        Ok(self.parser.parse_expr()?)
    }

    pub fn query(&mut self) -> Result<Box<Query>> {
        Ok(self.parser.parse_query()?)
    }

    pub fn statement(&mut self) -> Result<Statement> {
        Ok(self.parser.parse_statement()?)
    }

    /// The text that `read` consumes.
    pub fn text_of<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<String> {
        self.with_text(read).map(|(text, _)| text)
    }

    /// The same, and what it has read.
    pub fn with_text<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<(String, T)> {
        let start = self.position();
        let value = read(self)?;
        Ok((self.text[start..self.position()].trim_end_matches(' ').to_owned(), value))
    }

    pub fn rest(&mut self) -> Result<String> {
        self.text_of(|cursor| {
            while !cursor.at_end() {
                cursor.parser.advance_token();
            }
            Ok(())
        })
    }

    fn position(&self) -> usize {
        if self.at_end() {
            self.text.len()
        } else {
            offset(self.text, self.parser.peek_token_ref().span.start)
        }
    }
}

/// The name that an identifier means.
pub(crate) fn fold(ident: &Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_uppercase() }
}

pub(crate) fn fold_parts(name: &ObjectName) -> Result<Vec<String>> {
    name.0.iter().map(|part| part.as_ident().map(fold).ok_or_else(|| SqlError::unsupported(name))).collect()
}

/// The name that an identifier gives to something new.
pub(crate) fn checked_name(ident: &Ident) -> Result<String> {
    let name = fold(ident);
    let bare_is_fine = || name.is_ascii() && !is_reserved(&name);
    if !ident.quote_style.map_or_else(bare_is_fine, |quote| quote == '"') {
        return Err(SqlError::syntax(format_args!("unexpected '{ident}'; as a name it needs double quotes")));
    }
    if name.chars().count() > MAX_NAME_CHARS {
        return Err(SqlError::invalid(format_args!(
            "Object name '{name}' exceeds the maximum length of 255 characters."
        )));
    }
    Ok(name)
}

pub(crate) fn is_reserved(name: &str) -> bool {
    static WORDS: LazyLock<BTreeSet<&str>> = LazyLock::new(|| RESERVED.split(' ').collect());
    WORDS.contains(name)
}

fn is_word(token: &Token, keyword: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(keyword))
}

fn tokenize(text: &str) -> Result<Vec<TokenWithSpan>> {
    if text.len() > MAX_STATEMENT_BYTES {
        return Err(SqlError::invalid("The statement is longer than 1 MB."));
    }
    let mut tokens =
        Tokenizer::new(&SnowflakeDialect, text).tokenize_with_location().map_err(SqlError::syntax)?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    Ok(tokens)
}

fn offset(text: &str, at: Location) -> usize {
    let line: usize = text.split_inclusive('\n').take(at.line.saturating_sub(1) as usize).map(str::len).sum();
    line + text[line..].chars().take(at.column.saturating_sub(1) as usize).map(char::len_utf8).sum::<usize>()
}
