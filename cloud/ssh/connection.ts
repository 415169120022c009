// One SSH connection, and commands over it.
import type { Duplex } from "node:stream";
import ssh2 from "ssh2";
import { messageOf, SshError, UserError } from "../../fleet/errors.ts";
import type { HostCall } from "../../host/protocol.ts";

export interface Login {
  readonly host: string;
  readonly port: number;
  readonly user: string;
  readonly privateKey: string;
  /** `ssh-ed25519 AAAA...` */
  readonly hostKey: string;
}

interface RunOptions {
  /** Without it, the command may run for as long as the connection answers. */
  readonly timeoutMs?: number;
  /** Output that is handed on is not collected. While a returned promise is pending, the host is held back. */
  readonly onStdout?: (chunk: Buffer) => unknown;
  readonly onStderr?: (chunk: Buffer) => unknown;
  readonly keepStdinOpen?: boolean;
  /** Closes the command's channel, which the command finds out when it next prints. */
  readonly signal?: AbortSignal;
}

export interface RunResult {
  readonly code: number;
  readonly stdout: string;
  readonly stderr: string;
}

type ChannelError = Error & { readonly reason?: number | string };

/** SSH_OPEN_CONNECT_FAILED, in RFC 4254. */
const connectFailed = 2;
const mostCollected = 1 << 20;
// Errors that are about this machine or its network.
const ourFaults = ["EMFILE", "ENFILE", "ENETUNREACH", "ENETDOWN", "EADDRNOTAVAIL", "ENOBUFS", "ENOTFOUND", "EAI_AGAIN"];
const hangUps = /lost before handshake|ECONNRESET|EPIPE/;

/** The host hung up before the login, as sshd does past its MaxStartups. */
export class TurnedAway extends SshError {}
class NoSession extends SshError {}

export class Connection {
  readonly closed: Promise<void>;
  /** Logs in to the same host again, for a command that this connection has no room for. */
  another?: () => Promise<Connection>;
  private isClosed = false;

  private constructor(private readonly client: ssh2.Client) {
    client.once("close", () => {
      this.isClosed = true;
    });
    this.closed = new Promise((resolve) => client.once("close", () => resolve()));
  }

  static open(login: Login, timeoutMs: number, sock?: Duplex): Promise<Connection> {
    const { host, port, user, privateKey } = login;
    const [keyType = "", expected] = login.hostKey.split(" ");
    const client = new ssh2.Client();
    const connection = new Connection(client);
    let stranger = false;
    return new Promise((resolve, reject) => {
      const fail = (error: Error & { level?: string; code?: string }): void => {
        client.destroy();
        const unanswered = `no answer from ${host}:${port} (${error.message})`;
        // A tunnel knows better whose fault it is.
        if (error instanceof SshError) reject(error);
        else if (stranger)
          reject(new SshError("stranger", `another machine answers at ${host}: its host key is not the expected one`));
        else if (error.level === "client-authentication")
          reject(new SshError("denied", `${host} does not accept the SSH key for ${user}`));
        else if (ourFaults.includes(error.code ?? "")) reject(new SshError("blocked", unanswered));
        else reject(new (hangUps.test(error.message) ? TurnedAway : SshError)("silent", unanswered));
      };
      client.on("ready", () => resolve(connection));
      client.on("error", fail);
      client.on("close", () => fail(new Error("the connection was closed")));
      client.connect({
        host,
        port,
        sock,
        privateKey,
        username: user,
        readyTimeout: timeoutMs,
        keepaliveInterval: 20_000,
        algorithms: {
          serverHostKey: keyType === "ssh-rsa" ? ["rsa-sha2-512"] : [keyType as ssh2.ServerHostKeyAlgorithm],
        },
        authHandler: ["publickey"],
        hostVerifier: (key: Buffer) => {
          stranger = key.toString("base64") !== expected;
          return !stranger;
        },
      });
      client.setNoDelay(true);
    });
  }

  /** Repeated only if sshd refused it a session: after a lost connection, nobody knows whether the command ran. */
  async run(call: HostCall, options: RunOptions = {}): Promise<RunResult> {
    try {
      return await this.inSession(call, options);
    } catch (error) {
      if (!(error instanceof NoSession && this.another)) throw error;
      const spare = await this.another();
      const hangUp = (): void => spare.close();
      if (this.isClosed) hangUp();
      this.client.once("close", hangUp);
      return spare.inSession(call, options).finally(() => {
        this.client.off("close", hangUp);
        hangUp();
      });
    }
  }

  private inSession({ command, stdin }: HostCall, options: RunOptions): Promise<RunResult> {
    let timer: NodeJS.Timeout | undefined;
    let lose = (): void => {};
    return new Promise<RunResult>((resolve, reject) => {
      lose = () => reject(new SshError("silent", "the connection was lost"));
      this.client.once("close", lose);
      let opened: ssh2.ClientChannel | undefined;
      const expire = (): void => {
        opened?.close();
        reject(new SshError("silent", `no answer within ${Math.round((options.timeoutMs ?? 0) / 1000)}s`));
      };
      if (options.timeoutMs) timer = setTimeout(expire, options.timeoutMs);
      const onChannel = (error: ChannelError | undefined, channel: ssh2.ClientChannel): void => {
        if (error) {
          // Only a refusal by the host has a numbered reason.
          if (typeof error.reason !== "number") lose();
          else reject(new NoSession("blocked", "its sshd refuses to open a session; see MaxSessions in sshd_config"));
          return;
        }
        opened = channel;
        if (options.signal?.aborted) channel.close();
        options.signal?.addEventListener("abort", () => channel.close());
        const stdout = collect(channel, options.onStdout);
        const stderr = collect(channel.stderr, options.onStderr);
        channel.on("error", lose);
        channel.on("close", (code?: number | null, signal?: string) => {
          if (typeof code !== "number" && !signal) lose();
          else resolve({ code: code ?? 255, stdout: stdout(), stderr: stderr() });
        });
        if (options.keepStdinOpen) channel.write(stdin);
        else channel.end(stdin);
      };
      try {
        this.client.exec(command, onChannel);
      } catch {
        lose();
      }
    }).finally(() => {
      clearTimeout(timer);
      this.client.off("close", lose);
    });
  }

  /** Like `run`, for a command that must succeed. Returns its stdout. */
  async check(call: HostCall, timeoutMs: number): Promise<string> {
    const { code, stdout, stderr } = await this.run(call, { timeoutMs });
    if (code !== 0) throw new UserError(stderr.trim().slice(-2000) || `the command exited ${code}`);
    return stdout;
  }

  /** Through this connection, as a bastion. Only a host that the bastion has tried to reach is `silent`. */
  tunnel(host: string, port: number, timeoutMs: number): Promise<Duplex> {
    return new Promise((resolve, reject) => {
      let late = false;
      const unanswered = (why: string): void =>
        reject(new SshError("silent", `no answer from ${host}:${port} behind the bastion (${why})`));
      const unusable = (error: unknown): void =>
        reject(new SshError("blocked", `the bastion does not forward to ${host}:${port} (${messageOf(error)})`));
      const timer = setTimeout(() => {
        late = true;
        unanswered("timed out");
      }, timeoutMs).unref();
      try {
        this.client.forwardOut("127.0.0.1", 0, host, port, (error: ChannelError | undefined, stream) => {
          clearTimeout(timer);
          if (error?.reason === connectFailed) unanswered(error.message);
          else if (error) unusable(error);
          else if (late) stream.destroy();
          else resolve(stream);
        });
      } catch (error) {
        unusable(error);
      }
    });
  }

  /** Not the polite `end`, which waits for the other side, and after which ssh2 can no longer destroy the socket. */
  close(): void {
    this.client.destroy();
  }
}

function collect(stream: NodeJS.ReadableStream, handOn: RunOptions["onStdout"]): () => string {
  const chunks: Buffer[] = [];
  let bytes = 0;
  stream.on("data", (chunk: Buffer) => {
    const pending = handOn?.(chunk);
    if (pending instanceof Promise) {
      stream.pause();
      void pending.finally(() => stream.resume());
    }
    if (handOn) return;
    chunks.push(chunk);
    bytes += chunk.length;
    while (bytes > mostCollected) bytes -= chunks.shift()?.length ?? bytes;
  });
  return () => Buffer.concat(chunks).toString();
}
