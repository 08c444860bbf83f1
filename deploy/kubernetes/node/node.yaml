# The node service, which is also the kubelet's DRA plugin, on each node with the label below.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rackwise-node
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rackwise-node}
  # MPS daemons end with this container, and their clients with them. So drain a node, and then delete its pod.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rackwise-node}
    spec:
      nodeSelector: {node.rackwise.io/enabled: "true"}
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      runtimeClassName: nvidia # It gives this container NVML, nvidia-smi and MPS.
      automountServiceAccountToken: false # It never calls Kubernetes.
      enableServiceLinks: false
      hostPID: true # To see whose processes are on the cards, and to stop those of an ended job.
      hostIPC: true # Each tenant's MPS clients share a folder of the host's /dev/shm with their daemon.
      containers:
        - name: node
          image: rackwise
          args: [serve, node]
          envFrom:
            - configMapRef: {name: rackwise-addresses}
          env:
            - name: RACKWISE_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: RACKWISE_JOIN_TOKEN_FILE, value: /etc/rackwise/join/$(RACKWISE_NODE_NAME)}
            - {name: RACKWISE_SHARED_KEY_FILE, value: /etc/rackwise/key/shared.key}
            - {name: RACKWISE_STATE, value: /var/lib/rackwise}
            - {name: RACKWISE_SOCKET, value: /run/rackwise/node.sock}
            - {name: RACKWISE_MPS_FOLDER, value: /run/rackwise/mps}
            - {name: RACKWISE_CONTAIN_JOBS, value: "false"} # The kubelet makes the pods' control groups.
            - {name: RACKWISE_KUBELET_FOLDER, value: /var/lib/kubelet}
            - {name: RACKWISE_DRIVER_ROOT, value: /host}
            - {name: RACKWISE_KUBELET_DRIVER_ROOT, value: /}
            - {name: RACKWISE_ALLOW_MIG_SWITCH, value: "true"}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
            - {name: NVIDIA_MIG_CONFIG_DEVICES, value: all}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
          readinessProbe:
            exec: {command: [test, -S, /var/lib/kubelet/plugins_registry/gpu.rackwise.io.sock]}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          # MIG instances and their device nodes come and go while it runs, so no fixed list of devices would do.
          securityContext: {privileged: true, runAsUser: 0}
          volumeMounts:
            - {name: join, mountPath: /etc/rackwise/join, readOnly: true}
            - {name: key, mountPath: /etc/rackwise/key, readOnly: true}
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: machine-id, mountPath: /etc/machine-id, readOnly: true}
            - {name: state, mountPath: /var/lib/rackwise}
            # These three have the same paths as on the host, since others are told them.
            - {name: run, mountPath: /run/rackwise}
            - {name: shim, mountPath: /var/cache/rackwise} # Pods get the shim from the same path on the host.
            - {name: cdi, mountPath: /var/run/cdi}
            - {name: plugins, mountPath: /var/lib/kubelet/plugins_registry}
      volumes:
        - name: join
          secret: {secretName: rackwise-node-join, optional: true, defaultMode: 0400}
        - name: key
          secret: {secretName: rackwise-shared-key, defaultMode: 0400}
        - name: host
          hostPath: {path: /, type: Directory}
        - name: machine-id
          hostPath: {path: /etc/machine-id, type: File}
        - name: state
          hostPath: {path: /var/lib/rackwise, type: DirectoryOrCreate}
        - name: run
          hostPath: {path: /run/rackwise, type: DirectoryOrCreate}
        - name: shim
          hostPath: {path: /var/cache/rackwise, type: DirectoryOrCreate}
        - name: cdi
          hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}
        - name: plugins
          hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}
