# One pod for each line of REPOSITORIES. It needs your image, a volume claim for the results,
# and two secrets: mantlet-git (GIT_TOKEN) and mantlet-model (such as ANTHROPIC_API_KEY).
apiVersion: v1
kind: ConfigMap
metadata:
  name: mantlet
data:
  PROMPT: Run the tests, and fix what fails.
  # A URL and the branch to work on. The policy comes from the repository's default branch.
  REPOSITORIES: |
    https://git.example.com/team/first.git main
    https://git.example.com/team/second.git topic
---
apiVersion: batch/v1
kind: Job
metadata:
  name: mantlet
spec:
  completionMode: Indexed
  completions: 2 # the number of repositories
  parallelism: 10
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        # Only this container has the git token.
        - name: clone
          image: &image registry.example.com/mantlet:latest
          securityContext: &confined
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          envFrom:
            - configMapRef: { name: mantlet }
            - secretRef: { name: mantlet-git }
          command: [bash, -euc]
          args:
            - |
              mapfile -t lines <<<"$REPOSITORIES"
              read -r url branch <<<"${lines[JOB_COMPLETION_INDEX]}"
              git -c credential.helper='!f() { echo username=git; echo "password=$GIT_TOKEN"; }; f' \
                clone --branch "$branch" -- "$url" /checkout/repository
          volumeMounts:
            - { name: checkout, mountPath: /checkout }
      containers:
        - name: agent
          image: *image
          securityContext: *confined
          envFrom:
            - configMapRef: { name: mantlet }
            - secretRef: { name: mantlet-model }
          command: [bash, -euc]
          args:
            - mantlet-ci /checkout/repository refs/remotes/origin/HEAD "/out/$JOB_COMPLETION_INDEX" "--prompt=$PROMPT"
          resources:
            limits: { cpu: "2", memory: 4Gi }
          volumeMounts:
            - { name: checkout, mountPath: /checkout, readOnly: true }
            - { name: out, mountPath: /out }
      volumes:
        - { name: checkout, emptyDir: {} }
        - { name: out, persistentVolumeClaim: { claimName: mantlet-results } }
