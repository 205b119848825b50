# kubectl apply -k deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ambit
resources:
  - job.yaml
configMapGenerator:
  - name: ambit-settings
    files:
      - ceiling.toml
      - managed.toml
  # One task for each completion of the Job, by its index.
  - name: ambit-tasks
    literals:
      - task-0=Find a failing test and fix the code that it tests.
      - task-1=Bring the README up to date with the command line.
