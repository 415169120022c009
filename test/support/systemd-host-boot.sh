#!/bin/bash
# Boots this machine's own systemd in namespaces, on an overlay of the root folder, so that nothing outside is changed.
# Usage: systemd-host-boot.sh FOLDER USER. It prints "up PID", and lives until it is powered off or stdin closes.
set -eu

# Prints each control group hierarchy's type, folder and controllers.
hierarchies() { findmnt -rn -t cgroup,cgroup2 -o FSTYPE,TARGET,FS-OPTIONS; }

# Sets $groups to a new control group below ours in each hierarchy.
make_control_groups() {
  local type folder options own setting
  groups=()
  while read -r type folder options; do
    own=$(grep -m 1 '^0::' /proc/self/cgroup)
    [[ $type == cgroup2 ]] || own=$(grep -m 1 -E "[:,]${options##*,}[:,]" /proc/self/cgroup)
    groups+=("$folder${own##*:}/fleet-host-$$")
    mkdir "${groups[-1]}"
    [[ $options != *cpuset* ]] || for setting in cpus mems; do
      cat "${groups[-1]}/../cpuset.$setting" >"${groups[-1]}/cpuset.$setting"
    done
  done < <(hierarchies)
}

mount_root() {
  local type folder options
  mkdir -p "$rig"/disk/{root,changes,work,home}
  mount -t overlay -o "lowerdir=/,upperdir=$rig/disk/changes,workdir=$rig/disk/work" overlay "$rig/disk/root"
  cd "$rig/disk/root"
  mount -t proc proc proc
  mount --bind -o ro proc/sys proc/sys
  mount -t sysfs -o ro sysfs sys
  mount -t tmpfs -o mode=755 tmpfs sys/fs/cgroup
  while read -r type folder options; do
    mkdir -p ".$folder"
    mount -t "$type" -o "$options" "$type" ".$folder"
  done <<<"$(hierarchies)"
  mount -t tmpfs -o mode=755 tmpfs dev
  cp -a /dev/{null,zero,full,random,urandom,tty,fuse,fd,stdin,stdout,stderr} dev
  chmod 666 dev/fuse
  mkdir dev/{pts,shm}
  mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
  ln -s pts/ptmx dev/ptmx
  for folder in run tmp etc/systemd/system var/log; do mount -t tmpfs -o mode=755 tmpfs "$folder"; done
  chmod 1777 tmp
  mkdir run/{rig,old-root}
  mount --bind "$rig" run/rig
  mount --bind "$rig/disk/home" home
  cat /proc/sys/kernel/random/uuid >run/boot_id
  mount --bind run/boot_id proc/sys/kernel/random/boot_id
  pivot_root . run/old-root
  umount --lazy /run/old-root
}

furnish() {
  local unit
  rm -rf /lib/systemd/system-generators /etc/tmpfiles.d /etc/ssh/sshd_config.d/* /etc/{hostname,hosts,machine-id,resolv.conf}
  tr -d - </run/boot_id >/etc/machine-id
  echo "127.0.0.1 localhost $HOSTNAME storage.googleapis.com" >/etc/hosts
  cat /run/rig/storage.crt >>/etc/ssl/certs/ca-certificates.crt
  ln -sf /run/rig/environment /etc/environment
  # The tests' Python is under root's home.
  chmod 755 ~root
  useradd -l -m -s /bin/bash -p '*' "$user"
  echo "$user ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/fleet
  printf '%s\n' 'HostKey /run/rig/host_key' 'AuthorizedKeysFile /run/rig/authorized_keys' 'StrictModes no' \
    'UsePAM yes' >/etc/ssh/sshd_config
  mkdir -p /etc/docker
  # As on Ubuntu, each container is a scope of systemd's.
  echo '{"data-root": "/run/rig/disk/docker", "storage-driver": "vfs", "exec-opts": ["native.cgroupdriver=systemd"],
    "bridge": "none", "iptables": false, "ip-forward": false, "ip-masq": false}' >/etc/docker/daemon.json

  cd /etc/systemd/system
  printf '[Service]\nExecStart=docker-registry serve /run/rig/registry.yml\n' >registry.service
  # The test's way in, which stands for the network and so outlasts every service.
  printf '[Unit]\nDefaultDependencies=no\n[Socket]\nListenStream=/run/rig/ssh.sock\n' >way-in.socket
  printf '[Unit]\nDefaultDependencies=no\n[Service]\nExecStart=/lib/systemd/systemd-socket-proxyd 127.0.0.1:22\n' >way-in.service
  mkdir multi-user.target.wants
  ln -s "$PWD"/{registry.service,way-in.socket} /lib/systemd/system/{ssh,docker}.service multi-user.target.wants
  for unit in systemd-{sysctl,binfmt,modules-load,remount-fs,random-seed}.service modprobe@.service {getty,timers}.target; do
    ln -s /dev/null "$unit"
  done
}

rig=$1 user=$2
if (($$ == 1)); then
  ip link set lo up
  mount_root
  furnish
  exec env -i container=other setpriv --bounding-set=-sys_module,-sys_time,-sys_rawio,-sys_boot,-syslog \
    /lib/systemd/systemd --unit=multi-user.target
fi

exec 3>&1 >>"$rig/boot.log" 2>&1
make_control_groups
(
  for group in "${groups[@]}"; do echo "$BASHPID" >"$group/cgroup.procs"; done
  exec unshare --net --mount --pid --ipc --uts --cgroup --fork --kill-child bash "$0" "$@" 3>&-
) &
machine=$!
{ read -r _ || kill -KILL "$machine"; } <&0 3>&- &
trap 'kill -KILL $(jobs -p) || :; for _ in {1..50}; do find "${groups[@]}" -depth -type d -delete && break; sleep 0.1; done' EXIT
for _ in {1..1200}; do
  read -r first <"/proc/$machine/task/$machine/children" || :
  if nsenter --target "$first" --all sh -c 'systemctl -q is-active multi-user.target && curl -so /dev/null 127.0.0.1:5000'; then
    echo "up $first" >&3
    wait "$machine"
    exit
  fi
  kill -0 "$machine"
  sleep 0.1
done
exit 1
