# Pascal-Person-Part (Chen et al., CVPR 2016). The neck belongs to the head.
drop_empty: true
silhouettes: false
parts:
  person: {head: head leye reye lear rear lebrow rebrow nose mouth hair neck, torso,
    upper arm: luarm ruarm, lower arm: llarm lhand rlarm rhand, upper leg: luleg ruleg,
    lower leg: llleg lfoot rlleg rfoot}
