"use strict";
// Lookup of words in the model's vocabulary, and of terms in the documents. explorer.py builds the data.
const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("explorer-data").textContent);
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}]/u;
const MAX_PREFIX_MATCHES = 200; // Terms that one prefix expands to.
const PREVIEW_TERMS = 12; // Terms that are shown for a document with no text.
const MIN_TOPIC_PERCENT = 3; // A topic with less of a term's tokens is not listed.

const foldCase = (text) => text.normalize("NFKC").toLowerCase();
// A looser normalization, for words typed without accents or with a variant of a letter.
const foldAccents = (text) =>
  foldCase(text).normalize("NFD").replace(/[\p{Mn}\u0640]/gu, "").replaceAll("\u0131", "i").replaceAll("\u00df", "ss").replaceAll("\u03c2", "\u03c3");

async function unpackIntegers({ itemSize, base64 }) {
  const binary = atob(base64);
  const compressed = new Uint8Array(binary.length).map((_, offset) => binary.charCodeAt(offset));
  const stream = new Blob([compressed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array }[itemSize](await new Response(stream).arrayBuffer());
}

class SearchIndex {
  static async loadArrays() {
    const { frequencies, termTopics, termPercents } = data;
    const index = new SearchIndex();
    const arrays = { frequencies, termTopics, termPercents, ...data.index };
    for (const [name, packed] of Object.entries(arrays)) index[name] = await unpackIntegers(packed);
    const wordForms = [...data.terms.map((term, column) => [term, column]), ...data.wordForms];
    [index.caseFolded, index.accentFolded] = [foldCase, foldAccents].map((foldText) => {
      const columns = new Map();
      for (const [word, column] of wordForms) columns.set(foldText(word), [...(columns.get(foldText(word)) ?? []), column]);
      return columns;
    });
    return index;
  }

  /** Return the columns of the terms that start with `word`, by decreasing document frequency. */
  matchPrefix(word) {
    const prefix = foldAccents(word.replace(/\*$/, ""));
    const matches = new Set([...this.accentFolded].flatMap(([key, columns]) => (prefix && key.startsWith(prefix) ? columns : [])));
    return [...matches].sort((a, b) => this.frequencies[b] - this.frequencies[a]).slice(0, MAX_PREFIX_MATCHES);
  }

  /** Split `query` into words, each with the columns of its term. Only a word that ends in * matches as a prefix. */
  parseQuery(query) {
    const matchWord = (word) => this.caseFolded.get(foldCase(word)) ?? this.accentFolded.get(foldAccents(word));
    const segmentWord = (word) =>
      UNSPACED.test(word) ? [...new Intl.Segmenter(undefined, { granularity: "word" }).segment(word)].map(({ segment }) => segment) : [word];
    const phrase = query.trim().replace(/\s+/g, " ");
    if (!phrase) return [];
    const chunks = matchWord(phrase) ? [phrase] : phrase.split(" ");
    const words = chunks.flatMap((chunk) => (matchWord(chunk) ? [chunk] : (chunk.match(/[\p{L}\p{M}\p{N}\u0640]+\*?/gu) ?? [chunk])));
    const tokens = words.flatMap((word) => (matchWord(word) || word.endsWith("*") ? [word] : segmentWord(word)));
    return tokens.map((word) => ({ word, columns: matchWord(word) ?? (word.endsWith("*") ? this.matchPrefix(word) : []) }));
  }

  /** Call `callback(column, count)` for each term of the document `row`. */
  forEachTerm(row, callback) {
    for (let i = this.indptr[row], column = 0; i < this.indptr[row + 1]; i++) callback((column += this.deltas[i]), this.counts[i]);
  }

  /** Return each document's total count of the terms at `columns`. */
  countMatches(columns) {
    const [mask, totals] = [new Uint8Array(data.terms.length), new Uint32Array(data.ids.length)];
    for (const column of columns) mask[column] = 1;
    for (let row = 0; row < totals.length; row++) this.forEachTerm(row, (column, count) => (totals[row] += mask[column] * count));
    return totals;
  }

  listFrequentTerms(row) {
    const entries = [];
    this.forEachTerm(row, (column, count) => entries.push([count, data.terms[column]]));
    return entries.sort((a, b) => b[0] - a[0]).slice(0, PREVIEW_TERMS).map(([, term]) => term).join(", ");
  }

  /** Return the topics of the terms at `columns`, each with its percentage of their tokens, largest first. */
  rankTopics(columns) {
    const [topicsPerTerm, percents] = [this.termTopics.length / data.terms.length, new Map()];
    const total = columns.reduce((sum, column) => sum + this.frequencies[column] + 1, 0);
    for (const column of columns) {
      for (let i = column * topicsPerTerm; i < (column + 1) * topicsPerTerm; i++) {
        const topic = this.termTopics[i];
        percents.set(topic, (percents.get(topic) ?? 0) + (this.termPercents[i] * (this.frequencies[column] + 1)) / total);
      }
    }
    return [...percents].filter(([, percent]) => percent >= MIN_TOPIC_PERCENT).sort((a, b) => b[1] - a[1]).slice(0, topicsPerTerm);
  }
}
