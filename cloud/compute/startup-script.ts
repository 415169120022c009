/**
 * Runs at every boot, and writes two guest attributes. Google tells a VM its worker number, and may not show it to
 * anyone else. And Google's agent tries only once to publish the host key, without which no one can log in.
 */
export const startupScript = `#!/bin/bash
root=http://\${GCE_METADATA_IP:-metadata.google.internal}/computeMetadata/v1/instance
ask() { curl --silent --fail --max-time 10 --noproxy '*' --header 'Metadata-Flavor: Google' "$@"; }
publish() { ask --request PUT --data "$2" "$root/guest-attributes/$1"; }
pass_number_on() { number=$(ask "$root/attributes/agent-worker-number") && publish tpu-fleet/worker "$number"; }
mend_key() {
  ask "$root/guest-attributes/hostkeys/ssh-ed25519" && return
  sleep 1 # Google allows three queries a second, and others are asking too.
  read -r _ key _ </etc/ssh/ssh_host_ed25519_key.pub && publish hostkeys/ssh-ed25519 "$key"
}
for step in pass_number_on mend_key; do
  for _ in {1..15}; do
    "$step" && break
    sleep 20
  done &
done
wait
`;
