import { userInfo } from "node:os";
import { join } from "node:path";
import { packageRoot } from "../../host/package-root.ts";

/** A systemd unit that runs the watchdog in this folder. */
export function unitFor(stack: string): string {
  const literal = (text: string): string => text.replaceAll("%", "%%");
  const argument = (text: string): string => JSON.stringify(literal(text)).replaceAll("$", "$$$$");
  const command = [process.execPath, join(packageRoot, "bin/tpu-fleet.js"), "watch", "--stack", stack];
  return `[Unit]
Description=tpu-fleet watchdog for stack ${literal(stack)}
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
User=${userInfo().username}
WorkingDirectory=${literal(process.cwd())}
Environment=${JSON.stringify(literal(`PATH=${process.env.PATH}`))}
# For PULUMI_CONFIG_PASSPHRASE or PULUMI_ACCESS_TOKEN. Make it readable by root alone.
EnvironmentFile=-/etc/tpu-fleet.env
ExecStart=${command.map(argument).join(" ")}
Restart=always
RestartSec=10
# It holds one connection to each host.
LimitNOFILE=65536

[Install]
WantedBy=multi-user.target`;
}
