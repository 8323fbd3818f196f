"""The writing systems in which spaces do not separate words, as regex character ranges."""

# Han and kana, in which a word has about two characters.
CJK_RANGES = (
    "\u3005-\u3007\u3041-\u30ff\u31f0-\u31ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\uff66-\uff9f\U00020000-\U0003ffff"
    "\u3105-\u312f\ua000-\ua48c"  # Bopomofo and Yi.
)
# Korean has spaces, but it attaches particles and endings to its words.
HANGUL_RANGES = "\uac00-\ud7a3"
# Thai, Lao, Tibetan, Myanmar, Khmer, the Tai scripts, Balinese and Javanese, in which a word has
# about four characters.
ABUGIDA_RANGES = (
    "\u0e01-\u0fff\u1000-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f"
    "\ua980-\ua9ff\uaa60-\uaadf"
)
EMOJI_RANGES = "\u231a\u231b\u23e9-\u23fa\u2600-\u27bf\u2b05-\u2b55\U0001f000-\U0001faff"

# Matches about once per word, in any script. Python's `re` and polars read it alike.
WORD_PATTERN = (
    f"[{CJK_RANGES}]{{1,2}}|[{ABUGIDA_RANGES}]{{1,4}}|[{EMOJI_RANGES}]"
    f"|[^\\s\u200d\ufe0f{CJK_RANGES}{ABUGIDA_RANGES}{EMOJI_RANGES}]+"
)
