# The 58 classes of BSANet (Zhao et al., ICCV 2019), merged as in pmeletis/panoptic_parts.
# The format is described in ../pascal_labels.py.
on_top: [fliplate, bliplate]
parts:
  aeroplane: {body, engine, wing: lwing rwing, stern: stern tail, wheel}
  bicycle: {wheel: fwheel bwheel chainwheel, body: saddle handlebar headlight REST}
  bird: {head: head leye reye beak, wing: lwing rwing, leg: lleg lfoot rleg rfoot,
    torso: torso neck tail}
  boat: {whole: REST}
  bottle: {cap, body}
  bus: {window, wheel,
    body: frontside leftside rightside backside roofside leftmirror rightmirror fliplate bliplate
      door headlight}
  car: {window, wheel, light: headlight, plate: fliplate bliplate,
    body: frontside leftside rightside backside roofside leftmirror rightmirror door}
  cat: {head: head leye reye lear rear nose, leg: lfleg rfleg lbleg rbleg lfpa rfpa lbpa rbpa, tail,
    torso: torso neck}
  chair: {whole: REST}
  cow: {head: head leye reye lear rear muzzle lhorn rhorn, tail,
    leg: lfuleg lflleg rfuleg rflleg lbuleg lblleg rbuleg rblleg, torso: torso neck}
  diningtable: {whole: REST}
  dog: {head: head leye reye lear rear nose muzzle,
    leg: lfleg rfleg lbleg rbleg lfpa rfpa lbpa rbpa, tail, torso: torso neck}
  horse: {head: head leye reye lear rear muzzle, tail,
    leg: lfuleg lflleg rfuleg rflleg lbuleg lblleg rbuleg rblleg lfho rfho lbho rbho,
    torso: torso neck}
  motorbike: {wheel: fwheel bwheel, body: handlebar saddle headlight REST}
  person: {head: head leye reye lear rear lebrow rebrow nose mouth hair, torso: torso neck,
    lower arm: llarm lhand rlarm rhand, upper arm: luarm ruarm, lower leg: llleg lfoot rlleg rfoot,
    upper leg: luleg ruleg}
  pottedplant: {pot, plant}
  sheep: {head: head leye reye lear rear muzzle lhorn rhorn,
    leg: lfuleg lflleg rfuleg rflleg lbuleg lblleg rbuleg rblleg, torso: torso neck tail}
  sofa: {whole: REST}
  train: {
    whole: head hfrontside hleftside hrightside hbackside hroofside headlight coach cfrontside
      cleftside crightside cbackside croofside}
  tvmonitor: {screen, frame: REST}
