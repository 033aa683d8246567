# Built by ./build, which supplies bin/, images.tar and the two base images.

FROM shardmap-base:offline AS pause
ENTRYPOINT ["catatonit", "-P"]

FROM shardmap-base:offline AS coredns
COPY bin/coredns /usr/local/bin/
COPY Corefile /etc/
# The shell drops kubeadm's arguments: its Corefile needs a newer CoreDNS.
ENTRYPOINT ["sh", "-c", "exec coredns -conf /etc/Corefile"]

FROM shardmap-base:offline AS control-plane
COPY --from=shardmap-kind-os:offline /usr/bin/etcd /usr/libexec/etcd
COPY bin/kube-apiserver bin/kube-controller-manager bin/kube-scheduler bin/kube-proxy etcd /usr/local/bin/

FROM shardmap-kind-os:offline AS node
ARG KUBERNETES
COPY bin/kubeadm bin/kubelet bin/kubectl entrypoint /usr/local/bin/
COPY containerd.toml /etc/containerd/config.toml
COPY cni.conflist /etc/containerd/cni.conflist
COPY no-cni.yaml /kind/manifests/default-cni.yaml
COPY images.tar /kind/images.tar
RUN printf 'v%s' "$KUBERNETES" > /kind/version
ENTRYPOINT ["catatonit", "-g", "--", "entrypoint"]
