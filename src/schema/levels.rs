//! The levels of a categorical column, and the rules by which a value finds its level.

use std::sync::OnceLock;

use foldhash::HashMap;
use serde_json::Value as Json;
use unicode_normalization::UnicodeNormalization;

/// The usual spellings of a missing value in text, in lower case.
const PLACEHOLDERS: [&str; 15] =
    ["", "?", "-", "--", ".", "–", "—", "na", "n/a", "n.a.", "nan", "null", "#n/a", "<na>", r"\n"];
/// In a text this short, such as "a" or "Aa", letter case may well be meaningful.
const MAX_CASE_SENSITIVE_LENGTH: usize = 2;
/// From this magnitude on, a float cannot represent every integer.
const MAX_EXACT_INTEGER: f64 = (1u64 << 53) as f64;

/// One value of a categorical column.
#[derive(Clone, Debug, PartialEq)]
pub enum Level {
    /// Text.
    Text(String),
    /// An integer, or a boolean as 0 or 1.
    Integer(i128),
    /// A float. One without a fractional part is the same level as the equal integer.
    Float(f64),
}

impl From<&Json> for Level {
    fn from(value: &Json) -> Self {
        match value {
            Json::String(text) => Self::Text(text.clone()),
            Json::Bool(flag) => Self::Integer((*flag).into()),
            Json::Number(number) => number
                .as_i128()
                .map_or(Self::Float(number.as_f64().unwrap_or(f64::NAN)), Self::Integer),
            // An infinity is saved as an object that holds its text.
            other => Self::Float(
                other["float"].as_str().and_then(|text| text.parse().ok()).unwrap_or(f64::NAN),
            ),
        }
    }
}

/// A number in a form that can be hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum NumberKey {
    Whole(i128),
    Bits(u64),
}

impl NumberKey {
    fn of_float(number: f64) -> Self {
        let is_whole = number.fract() == 0.0 && number.abs() < i128::MAX as f64;
        if is_whole { Self::Whole(number as i128) } else { Self::Bits(number.to_bits()) }
    }
}

/// The result of looking up a value among a column's levels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lookup {
    /// The level with this code, or another spelling of it.
    Known(u32),
    /// NaN, or a placeholder such as "N/A" that is not itself a level.
    Missing,
    /// A level that the fit did not see.
    Unknown,
    /// Text where all levels are numbers, or the reverse.
    OtherType,
    /// A float that is too large to tell integer levels apart.
    Rounded,
}

/// Finds the code of a level, which is its index among the column's levels.
#[derive(Clone, Debug, Default)]
pub struct LevelIndex {
    texts: HashMap<String, u32>,
    numbers: HashMap<NumberKey, u32>,
    has_integers: bool,
    /// For each of [`NORMALIZERS`], the code of each normalized text, or `None` if two levels share
    /// that text. It is built on first use, since most columns never need it.
    spellings: OnceLock<[HashMap<String, Option<u32>>; 2]>,
}

/// The ways to normalize a text that is not exactly a level, from the strictest to the loosest.
const NORMALIZERS: [fn(&str) -> String; 2] = [normalized, case_folded];

impl FromIterator<Level> for LevelIndex {
    fn from_iter<I: IntoIterator<Item = Level>>(levels: I) -> Self {
        let mut index = Self::default();
        for (level, code) in levels.into_iter().zip(0..) {
            index.has_integers |= matches!(level, Level::Integer(_));
            match level {
                Level::Text(text) => index.texts.insert(text, code),
                Level::Integer(number) => index.numbers.insert(NumberKey::Whole(number), code),
                Level::Float(number) => index.numbers.insert(NumberKey::of_float(number), code),
            };
        }
        index
    }
}

impl LevelIndex {
    /// Finds a value's level. Text that matches no level exactly may match one after normalization.
    pub fn lookup(&self, level: &Level) -> Lookup {
        let (key, is_rounded) = match *level {
            Level::Text(ref text) => return self.lookup_text(text),
            Level::Float(number) if number.is_nan() => return Lookup::Missing,
            Level::Float(number) => {
                (NumberKey::of_float(number), number.abs() >= MAX_EXACT_INTEGER)
            }
            Level::Integer(number) => (NumberKey::Whole(number), false),
        };
        match self.numbers.get(&key) {
            Some(&code) => Lookup::Known(code),
            None if self.numbers.is_empty() && !self.texts.is_empty() => Lookup::OtherType,
            None if is_rounded && self.has_integers => Lookup::Rounded,
            None => Lookup::Unknown,
        }
    }

    pub(super) fn lookup_text(&self, text: &str) -> Lookup {
        if let Some(&code) = self.texts.get(text) {
            return Lookup::Known(code);
        }
        if is_placeholder(text) {
            return Lookup::Missing;
        }
        let spellings = self
            .spellings
            .get_or_init(|| NORMALIZERS.map(|normalize| self.codes_by_normal_form(normalize)));
        let mut respelled = NORMALIZERS.iter().zip(spellings);
        match respelled.find_map(|(normalize, codes)| *codes.get(&normalize(text))?) {
            Some(code) => Lookup::Known(code),
            None if self.texts.is_empty() && !self.numbers.is_empty() => Lookup::OtherType,
            None => Lookup::Unknown,
        }
    }

    fn codes_by_normal_form(&self, normalize: fn(&str) -> String) -> HashMap<String, Option<u32>> {
        let mut codes = HashMap::default();
        for (text, &code) in &self.texts {
            codes.entry(normalize(text)).and_modify(|shared| *shared = None).or_insert(Some(code));
        }
        codes
    }
}

fn is_placeholder(text: &str) -> bool {
    PLACEHOLDERS.iter().any(|placeholder| placeholder.eq_ignore_ascii_case(text.trim()))
}

/// Removes invisible differences: applies Unicode NFKC, and trims and collapses whitespace.
fn normalized(text: &str) -> String {
    text.nfkc().collect::<String>().split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Normalizes the text and also folds its case. Going through upper case makes "ß" equal to "ss".
fn case_folded(text: &str) -> String {
    normalized(text).to_uppercase().to_lowercase()
}

/// Among a column's distinct texts, the indices of those that stand for a missing value. If "+" is
/// one of the texts, "-" and "--" are signs, and so are levels.
pub(crate) fn find_placeholders(texts: &[impl AsRef<str>]) -> Vec<usize> {
    let has_signs = texts.iter().any(|text| text.as_ref() == "+");
    let is_missing =
        |text: &str| is_placeholder(text) && !(has_signs && ["-", "--"].contains(&text));
    (0..texts.len()).filter(|&index| is_missing(texts[index].as_ref())).collect()
}

/// Two of a column's distinct texts that are probably meant as one level.
pub(crate) struct Respelling {
    pub indices: [usize; 2],
    /// What they differ in: "spaces", "Unicode form" or "letter case".
    pub difference: &'static str,
}

/// The first pair of a column's distinct texts that differ only in spacing, Unicode form or case.
pub(crate) fn find_respelling(texts: &[impl AsRef<str>]) -> Option<Respelling> {
    let mut first_with_key = HashMap::default();
    for (index, text) in texts.iter().map(AsRef::as_ref).enumerate() {
        let normal_form = normalized(text);
        let key = if normal_form.chars().count() <= MAX_CASE_SENSITIVE_LENGTH {
            normal_form.clone()
        } else {
            case_folded(text)
        };
        let first = *first_with_key.entry(key).or_insert(index);
        let other = texts[first].as_ref();
        if other != text {
            let difference = if other.split_whitespace().eq(text.split_whitespace()) {
                "spaces"
            } else if normalized(other) == normal_form {
                "Unicode form"
            } else {
                "letter case"
            };
            return Some(Respelling { indices: [first, index], difference });
        }
    }
    None
}
