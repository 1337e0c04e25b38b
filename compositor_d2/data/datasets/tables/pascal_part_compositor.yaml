# The 16 objects of Compositor (He et al., CVPR 2023), which publishes no class list. These 54 parts
# are those of yunfeixie233/LGFormer's converter, plus the neck and back sides that it leaves out.
background_last: true
drop_empty: true
parts:
  aeroplane: {body, engine, wing: lwing rwing, stern, tail, wheel}
  bicycle: {wheel: fwheel bwheel chainwheel, head: handlebar headlight, saddle}
  bird: {head: head leye reye beak, foot: lleg lfoot rleg rfoot, wing: lwing rwing, tail,
    torso: torso neck}
  bottle: {body, cap}
  bus: {
    body: frontside leftside rightside backside roofside fliplate bliplate door headlight window,
    wheel, mirror: leftmirror rightmirror}
  car: {
    body: frontside leftside rightside backside roofside fliplate bliplate door headlight window,
    wheel, mirror: leftmirror rightmirror}
  cat: {head: head leye reye lear rear nose, foot: lfleg rfleg lbleg rbleg lfpa rfpa lbpa rbpa,
    tail, torso: torso neck}
  cow: {head: head leye reye lear rear muzzle lhorn rhorn,
    foot: lfuleg lflleg rfuleg rflleg lbuleg lblleg rbuleg rblleg, tail, torso: torso neck}
  dog: {head: head leye reye lear rear nose muzzle,
    foot: lfleg rfleg lbleg rbleg lfpa rfpa lbpa rbpa, tail, torso: torso neck}
  horse: {head: head leye reye lear rear muzzle,
    foot: lfuleg lflleg rfuleg rflleg lbuleg lblleg rbuleg rblleg lfho rfho lbho rbho, tail,
    torso: torso neck}
  motorbike: {wheel: fwheel bwheel, head: handlebar headlight, saddle}
  person: {head: head leye reye lear rear lebrow rebrow nose mouth hair,
    foot: llleg luleg lfoot rlleg ruleg rfoot, hand: llarm luarm lhand rlarm ruarm rhand,
    torso: torso neck}
  pottedplant: {plant, pot}
  sheep: {head: head leye reye lear rear muzzle lhorn rhorn,
    foot: lfuleg lflleg rfuleg rflleg lbuleg lblleg rbuleg rblleg, tail, torso: torso neck}
  train: {coach: coach cfrontside cleftside crightside cbackside croofside,
    head: head hfrontside hleftside hrightside hbackside hroofside headlight}
  tvmonitor: {screen}
