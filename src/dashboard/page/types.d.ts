// What the server sends. `index.rs` and `detail.rs` make it.

/** A position. It is a string where a number would be rounded. */
export type Bound = number | string;
export type Measure = "load" | "bytes" | "keys";

export interface Index {
  namespace: string | null;
  problem: string | null;
  maps: Line[];
}

export interface Line {
  namespace: string;
  name: string;
  verdict: string;
  version: number;
}

export interface Range {
  start: Bound;
  end: Bound;
}

export interface Amounts {
  keys: number;
  bytes: number;
  readsPerSecond: number;
  writesPerSecond: number;
}

export interface Shard extends Range, Amounts {
  id: string;
  owners: string[];
}

export interface Column extends Range, Record<Measure, number> {
  owner: string | null;
  isMoving: boolean;
}

export interface Detail {
  verdict: string;
  placement: string;
  isMeasured: boolean;
  summary: string[];
  tasks: { text: string; command: string | null }[];
  steps: { name: string; state: "done" | "active" | "ahead" }[];
  waitingFor: string[];
  progress: { bytesDone: number; bytesTotal: number; secondsLeft?: number } | null;
  moves: (Range & { from: string[]; to: string[] })[];
  moveCount: number;
  movingShards: string[];
  columns: Column[];
  members: { share: string; shards: number; sync: string; message: string | null }[];
  overview: {
    nodes: (Partial<Amounts> & { name: string; freeBytes: number | null })[];
    shards: Shard[];
    hotKeys: { position: Bound; node: string; shard: string | null; requestsPerSecond: number }[];
    imbalance: Partial<Record<Measure, number>>;
  };
}
