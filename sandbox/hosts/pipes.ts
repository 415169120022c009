// sshd gives a command pipes. Node can only give it sockets, on which /dev/stdin and /dev/stderr cannot be opened.
// So perl makes pipes, a batch at a time, and this process takes them over through /proc.
import { spawn } from "node:child_process";
import { constants, openSync } from "node:fs";
import { text } from "node:stream/consumers";
import pLimit from "p-limit";

const BATCH = 48;
const MAKE_PIPES = `for (1..${BATCH}) { pipe my $r, my $w or die $!; push @kept, $r; print fileno $r, " " } close STDOUT; <STDIN>`;

export interface Pipe {
  read: number;
  write: number;
}

const spare: Pipe[] = [];
const inTurn = pLimit(1);

export function takePipe(): Promise<Pipe> {
  return inTurn(async () => {
    if (spare.length === 0) await refill();
    const pipe = spare.pop();
    if (!pipe) throw new Error("perl made no pipes");
    return pipe;
  });
}

async function refill(): Promise<void> {
  const maker = spawn("perl", ["-e", MAKE_PIPES], {
    env: { PATH: process.env.PATH },
    stdio: ["pipe", "pipe", "inherit"],
  });
  try {
    for (const fd of (await text(maker.on("error", console.error).stdout)).match(/\d+/g) ?? []) {
      const path = `/proc/${maker.pid}/fd/${fd}`;
      spare.push({ read: openSync(path, constants.O_RDONLY), write: openSync(path, constants.O_WRONLY) });
    }
  } finally {
    maker.stdin.destroy();
  }
}
