#!/bin/bash
# The first process of a throwaway machine made of namespaces. Its mounts hide every folder that it changes.
# Usage: real-host-boot.sh FOLDER USER. It prints "up", and lives until stdin closes.
set -eu
exec 3>&1 >>"$1/boot.log" 2>&1
ip link set lo up
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/{rig,sshd,etc,etc-work,dev}
mount --bind "$1" /run/rig
cd /run/rig

mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work overlay /etc
mount -t tmpfs -o mode=755 tmpfs /run/dev
cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} /run/dev
mount --bind /run/dev /dev
mkdir -p disk/{home,tmp}
chmod 1777 disk/tmp
mount --bind disk/home /home
mount --bind disk/tmp /tmp
for folder in /var/lib/apt /var/log /opt /sys/kernel/mm; do mount -t tmpfs -o mode=755 tmpfs "$folder"; done
mkdir /sys/kernel/mm/transparent_hugepage
echo 'always [madvise] never' >/sys/kernel/mm/transparent_hugepage/enabled

groupadd -f docker
useradd -l -m -s /bin/bash -p '*' "$2"
echo "$2 ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/fleet
echo "127.0.0.1 localhost $HOSTNAME storage.googleapis.com" >/run/hosts
mount --bind /run/hosts /etc/hosts
cat storage.crt >>/etc/ssl/certs/ca-certificates.crt

echo '{}' >/run/daemon.json
dockerd --config-file /run/daemon.json --data-root /run/rig/disk/docker --storage-driver vfs \
  --bridge none --iptables=false --ip-forward=false --ip-masq=false &
docker-registry serve registry.yml &
for _ in {1..600}; do
  if docker version >/dev/null && curl -s -o /dev/null http://127.0.0.1:5000/; then
    echo up >&3
    read -r _
  fi
  sleep 0.1
done
exit 1
