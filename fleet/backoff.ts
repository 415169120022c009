import { digest } from "./collections.ts";

/** A number from 0 up to 1 that depends on `seed` alone, so that a pure decision can scatter things. */
export function scatter(seed: string): number {
  return Number.parseInt(digest(seed).slice(0, 8), 16) / 2 ** 32;
}

/** The wait after so many failed tries: none for none, then `firstMs`, doubling up to `mostMs`. */
export const doubledMs = (firstMs: number, tries: number, mostMs: number): number =>
  tries < 1 ? 0 : Math.min(firstMs * 2 ** (tries - 1), mostMs);

/** Doubles up to 30 times `baseMs`, plus up to a quarter, so that things which failed together do not retry together. */
export function backoffMs(baseMs: number, tries: number, seed: string): number {
  return Math.round(doubledMs(baseMs, Math.min(tries, 6), 30 * baseMs) * (1 + scatter(`${seed}/${tries}`) / 4));
}

export const longestBackoffMs = (baseMs: number): number => 30 * baseMs * 1.25;
