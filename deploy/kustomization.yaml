# kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kubernetes/relay.yaml
# Its name carries a hash of the file, so a change of settings rolls the pods.
configMapGenerator:
  - name: relay
    files: [relay.toml]
images:
  - name: relay
    newName: registry.example.com/relay # where you pushed the Dockerfile's image
    newTag: 0.1.0
